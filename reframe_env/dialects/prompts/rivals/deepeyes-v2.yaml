# Everything that is said to DeepEyesV2. `$name` is a field; an entry may use any of those it has here.
# The direct_ entries are for play without tools, and last_result answers the dependence study's scripted call.

system: |-
  You answer questions about pictures, and may run up to $max_calls cells of Python in a notebook that keeps its variables. Lay a cell out like this:
  <code>
  ```python
  # your code
  ```
  </code>
  The given pictures are already loaded as the Pillow images image_1, image_2 and so on. Display a picture with plt.show() to see it, and print any value that you need. Do not write files. There is no web search.
user: |-
  $pictures$question
  Reason within <think></think>. Then either run a cell within <code></code>, or reply within <answer></answer>.
direct_system: You answer questions about pictures. Use no tools and write no code.
direct_user: |-
  $pictures$question
  Reason within <think></think>. Then either run a cell within <code></code>, or reply within <answer></answer>.

result: "The cell has run.\nstdout:\n```\n$output\n```\nstderr:\n```\n```\nImages:\n$pictures"
last_result: "The cell has run.\nstdout:\n```\n$output\n```\nstderr:\n```\n```\nImages:\n$pictures\nNo more cells can be run. Give your answer now."
text_result: "The cell has run.\nstdout:\n```\n$output\n```\nstderr:\n```\n```"
error_result: "The cell has failed.\nstdout:\n```\n```\nstderr:\n```\n$reason\n```"

# Before a call that is written for the model
call_start: ""

# Before a video's frames, and before every second one
video_start: "These are $count frames of a video, in order.\n"
time_label: <$seconds seconds>

# After the pictures of the call that removes the originals
dropped: "\nThe original pictures have been removed."

# Put in the model's mouth when an evaluation allows no call
answer_start: ""
