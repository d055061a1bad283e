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

// About three significant digits, for a value of any size.
function brief(value) {
  const size = Math.abs(value);
  const isExtreme = size > 0 && (size < 1e-3 || size >= 1e6);
  if (isExtreme) return minus(Number(value.toPrecision(2)).toExponential());
  return minus(String(Number(value.toPrecision(size < 1e3 ? 3 : 6))));
}
