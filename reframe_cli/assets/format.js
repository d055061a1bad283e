// Numbers and lists as text.

const minus = (text) => text.replace("-", "−");
const counted = (count) => count.toLocaleString("en");
const plural = (count, word) => `${counted(count)} ${word}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const mean = (values) => sum(values) / values.length;
const unique = (values) => [...new Set(values)];
const joined = (parts, between = " · ") => parts.filter(Boolean).join(between);
const pixels = ([width, height]) => `${width} × ${height}`;

// It goes through a number again, so that nothing shows as −0.0.
const fixed = (value, digits = 1) => minus(Number(value.toFixed(digits)).toFixed(digits));
const signed = (value) => (value >= 0.005 ? "+" : "") + fixed(value, 2);
const seconds = (time) => `${Number(time.toFixed(2))} s`;

// As a video player shows it, such as 4:58 or 1:02:03.
function clock(time) {
  const whole = Math.floor(time);
  const padded = (value) => String(value).padStart(2, "0");
  const minutes = Math.floor(whole / 60);
  const hours = Math.floor(minutes / 60);
  const head = hours ? `${hours}:${padded(minutes % 60)}` : minutes;
  return `${head}:${padded(whole % 60)}`;
}

// Calls and rows speak in seconds, and a player does not.
function spanText([start, end]) {
  const text = `${seconds(start)} to ${seconds(end)}`;
  return end < 60 ? text : `${text} (${clock(start)} to ${clock(end)})`;
}

// About three significant digits, for a value of any size.
function brief(value) {
  const size = Math.abs(value);
  const isExtreme = size > 0 && (size < 1e-4 || size >= 1e6);
  if (isExtreme) return minus(Number(value.toPrecision(2)).toExponential());
  return minus(String(Number(value.toPrecision(size < 1e3 ? 3 : 6))));
}
