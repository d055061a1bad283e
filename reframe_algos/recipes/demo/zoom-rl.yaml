# On events that fall between the candidate frames. The model's own settings name its tools.
extends: demo/image-rl
data: drawn:brief,size=tiny
