# Everything that is said to Thyme. `$name` is a field; an entry may use any of those it has here.
# The direct_ entries are for play without tools, and last_result answers the dependence study's scripted call.

system: |-
  You answer questions about pictures. While you reason, you may write Python up to $max_calls times, to crop and enlarge an image or to calculate. Lay it out like this:
  <code>
  ```python
  # your code
  ```
  </code>
  To see a picture, save it under /mnt/data/ and print its path. The result follows within <sandbox_output></sandbox_output>, and you then carry on.
user: |-
  $pictures$question

  $files

  Reason within <think></think>, with code if it helps. Then reply within <answer></answer>.
direct_system: You answer questions about pictures. Use no tools and write no code.
direct_user: |-
  $pictures$question

  $files

  Reason within <think></think>, with code if it helps. Then reply within <answer></answer>.
# What $files holds: a line for each image, or one for a video
file: The image is at "$path", and its size is $size.
frame_files: The frames are at "$first" to "$last", and the size of each is $size.

# These continue the model's own message.
result: <sandbox_output>$pictures</sandbox_output>
last_result: "<sandbox_output>$pictures\nNo more code can be run. Give your answer now.</sandbox_output>"
text_result: <sandbox_output>$output</sandbox_output>
error_result: <sandbox_output>$reason</sandbox_output>

# Before a call that is written for the model
call_start: ""

# Before a video's frames, and before every second one
video_start: "These are $count frames of a video, in order.\n"
time_label: <$seconds seconds>

# After the pictures of the call that removes the originals
dropped: "\nThe original pictures have been removed."

# Put in the model's mouth when an evaluation allows no call
answer_start: ""
