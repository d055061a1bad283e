extends: demo/image-rl
data: drawn:video,size=tiny
