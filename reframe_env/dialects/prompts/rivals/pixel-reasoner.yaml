# Everything that is said to Pixel-Reasoner. `$name` is a field; an entry may use any of those it has here.
# The direct_ entries are for play without tools, and last_result answers the dependence study's scripted call.

system: |-
  You answer questions about pictures, and may call a function up to $max_calls times to see them better.

  Its signature is:
  <tools>
  {"type": "function", "function": {"name": "crop_image_normalized", "description": "Enlarge one region of an image.", "parameters": {"type": "object", "properties": {"bbox_2d": {"type": "array", "items": {"type": "number"}, "description": "The region as [x1, y1, x2, y2], in fractions of the width and height, each at least 0 and below 1."}, "target_image": {"type": "integer", "description": "The image to cut from, counted from 1. Earlier crops follow the given images."}}, "required": ["bbox_2d", "target_image"]}}}
  </tools>

  Make a call by writing its name and arguments as JSON:
  <tool_call>
  {"name": NAME, "arguments": ARGUMENTS}
  </tool_call>
user: |-
  $pictures$question

  Work through it step by step, and crop where a detail is too small to make out. Put the final answer in \boxed{}.
direct_system: You answer questions about pictures. Use no tools and write no code.
direct_user: |-
  $pictures$question

  Work through it step by step. Put the final answer in \boxed{}.

result: "The crop measures $size pixels:\n$pictures"
last_result: "The crop measures $size pixels:\n$pictures\nNo calls are left. Give your answer now."
error_result: "The call failed. $reason"

# Before a call that is written for the model
call_start: ""

# Before a video's frames, and before every second one
video_start: "These are $count frames of a video, in order.\n"
time_label: <$seconds seconds>

# After the pictures of the call that removes the originals
dropped: "\nThe original pictures have been removed."

# Put in the model's mouth when an evaluation allows no call
answer_start: ""
