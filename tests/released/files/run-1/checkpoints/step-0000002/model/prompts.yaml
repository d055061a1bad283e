tool_guide: ''
task: ''
crop_rules: ''
select_rules: ''
answer_format: ''
video_note: ''
direct_task: ''
crop_tool: Return regions of an image, cut from its full-resolution source.
crop_target: The number of the image to cut from.
crop_box: One region, as [x1, y1, x2, y2].
crop_boxes: Several regions. Give this or bbox_2d, not both.
select_tool: Return frames of the video in more detail.
select_frames: The numbers of the frames, in increasing order.
crop_result: ''
nested_crop_result: ''
frame_crop_note: ''
frame_crop_result: ''
select_result: ''
error_result: Tool error.
images_dropped: ''
video_dropped: ''
answer_now: ''
answer_start: \boxed{
