// Pillow's bilinear filter, with its rounding, so that the model sees the very pixels that it sees in Python.
// One grey level of difference can move a box by more than a pixel.

const BITS = 22; // of a weight

/** From an ImageData to RGB bytes of this size. */
export function resized({ data, width, height }, newWidth, newHeight) {
  const narrow = new Uint8Array(3 * newWidth * height);
  for (const [x, { first, weights }] of windows(width, newWidth).entries()) {
    for (let y = 0; y < height; y++) blend(data, 4 * (y * width + first), 4, weights, narrow, 3 * (y * newWidth + x));
  }
  const rgb = new Uint8Array(3 * newWidth * newHeight);
  for (const [y, { first, weights }] of windows(height, newHeight).entries()) {
    for (let x = 0; x < newWidth; x++) {
      blend(narrow, 3 * (first * newWidth + x), 3 * newWidth, weights, rgb, 3 * (y * newWidth + x));
    }
  }
  return rgb;
}

// For each new pixel along one axis, the first old pixel that it reads, and the weights from there on.
function windows(length, newLength) {
  const scale = length / newLength;
  const reach = Math.max(1, scale);
  return Array.from({ length: newLength }, (_, index) => {
    const centre = (index + 0.5) * scale;
    const first = Math.max(0, Math.trunc(centre - reach + 0.5));
    const end = Math.min(length, Math.trunc(centre + reach + 0.5));
    const heights = Array.from({ length: end - first }, (_, step) =>
      Math.max(0, 1 - Math.abs(first + step + 0.5 - centre) / reach));
    const total = heights.reduce((sum, value) => sum + value);
    return { first, weights: Int32Array.from(heights, (value) => 0.5 + (value / total) * 2 ** BITS) };
  });
}

function blend(source, from, stride, weights, target, to) {
  for (let channel = 0; channel < 3; channel++) {
    let sum = 1 << (BITS - 1);
    for (let step = 0; step < weights.length; step++) sum += weights[step] * source[from + step * stride + channel];
    target[to + channel] = Math.min(255, sum >> BITS);
  }
}
