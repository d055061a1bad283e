# What box_units=pixels changes in default.yaml. The fields that hold boxes are in thousandths, so
# none is used here.
crop_rules: >-
  Use crop on images. A box is [x1, y1, x2, y2] in pixels of the image that you target, as you see
  it, measured from its top left corner. The given images are numbered from 1, and each returned
  image takes the next number. One call may hold up to $max_boxes different boxes, whose areas must
  add up to no more than $max_area of the target.
crop_result: "Image $id is cut from image $target:"
nested_crop_result: "Image $id is cut from image $target:"
frame_crop_note: ""
frame_crop_result: "Image $id is cut from target $target, in frame $root:"
bad_boxes_error: >-
  Give either bbox_2d, one box, or bboxes_2d, 1 to $max_boxes different boxes. A box is
  [x1, y1, x2, y2]: pixels within the image, with x1 < x2 and y1 < y2.
empty_crop_error: A box is less than a pixel of the source across. Make it larger.
aspect_error: A box is too thin. Widen its short side.
