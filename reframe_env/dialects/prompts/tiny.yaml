# For the demo's model, which reads no instructions: it is shown the pictures and the question alone.
tool_guide: ""
task: ""
crop_rules: ""
select_rules: ""
answer_format: ""
video_note: ""
direct_task: ""
crop_result: ""
nested_crop_result: ""
frame_crop_note: ""
frame_crop_result: ""
select_result: ""
error_result: Tool error.
images_dropped: ""
video_dropped: ""
answer_now: ""
answer_start: \boxed{
