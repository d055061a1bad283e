# Everything that is said to DeepEyes. `$name` is a field; an entry may use any of those it has here.
# The direct_ entries are for play without tools, and last_result answers the dependence study's scripted call.

system: |-
  You answer questions about pictures, and may call a function up to $max_calls times to see them better.

  Its signature is:
  <tools>
  {"type": "function", "function": {"name": "image_zoom_in_tool", "description": "Enlarge one region of a given image.", "parameters": {"type": "object", "properties": {"bbox_2d": {"type": "array", "items": {"type": "number"}, "description": "The region as [x1, y1, x2, y2], in pixels from the top left corner."}, "label": {"type": "string", "description": "What the region holds."}$index_schema}, "required": ["bbox_2d"]}}}
  </tools>

  Make a call by writing its name and arguments as JSON:
  <tool_call>
  {"name": "image_zoom_in_tool", "arguments": {"bbox_2d": [40, 60, 320, 280], "label": "the street sign"}}
  </tool_call>
# Joins the signature when there are several images
index_schema: ', "image_index": {"type": "integer", "description": "The image to cut from, counted from 1."}'
user: |-
  $pictures$question
  Reason within <think></think>. Then either zoom in with a <tool_call></tool_call>, or reply within <answer></answer>.
direct_system: You answer questions about pictures. Use no tools and write no code.
direct_user: |-
  $pictures$question
  Reason within <think></think>. Then reply within <answer></answer>.

result: |-
  <tool_response>$pictures
  Reason within <think></think>. Then either zoom in with a <tool_call></tool_call>, or reply within <answer></answer>.
  </tool_response>
last_result: |-
  <tool_response>$pictures
  No calls are left. Give your answer now, within <answer></answer>.
  </tool_response>
error_result: <tool_response>The call failed. $reason</tool_response>

# Before a call that is written for the model
call_start: "<think>A closer look at this region should settle it.</think>\n"

# Before a video's frames, and before every second one
video_start: "These are $count frames of a video, in order.\n"
time_label: <$seconds seconds>

# After the pictures of the call that removes the originals
dropped: "\nThe original pictures have been removed."

# Put in the model's mouth when an evaluation allows no call
answer_start: ""
