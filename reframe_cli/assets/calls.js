// What both pages need to show a call: where it looked, what came back, and what was amiss.

const GRID = 1000;

const FAULTS = new Map([
  ["unexecuted_tool_call", "it holds a call that did not run"],
  ["special_token", "it holds a control token"],
  ["boxed_count", "it needs exactly one boxed answer"],
  ["unbalanced_boxed", "its box is not closed"],
  ["trailing_text", "text follows the answer"],
  ["unbalanced_tool_response", "it has a stray tool tag"],
  ["repeated_text", "it repeats a line"],
  ["length", "it was cut off"],
]);

const faultText = (fault) => FAULTS.get(fault) ?? fault;

// Where a box on the grid lies in its picture.
function boxStyle([left, top, right, bottom]) {
  const percent = (side) => `${(100 * side) / GRID}%`;
  return {
    left: percent(left),
    top: percent(top),
    width: percent(right - left),
    height: percent(bottom - top),
  };
}

// A tool's pictures in rows. Those with no text between them stand side by side.
function rowsByCaption(pictures) {
  const rows = [];
  for (const picture of pictures) {
    if (picture.caption || !rows.length) rows.push([]);
    rows.at(-1).push(picture);
  }
  return rows;
}
