/** A detection's mask, which is COCO's RLE, as an SVG path. Its runs go down the columns, in strips one pixel wide. */
export function maskPath({ mask }) {
  if (!mask) return null;
  const [height] = mask.size;
  let position = 0;
  let strips = "";
  for (const [index, length] of runLengths(mask.counts).entries()) {
    const end = position + length;
    while (index % 2 && position < end) {
      const top = position % height;
      const strip = Math.min(end - position, height - top);
      strips += `M${(position - top) / height} ${top}v${strip}h1v-${strip}z`;
      position += strip;
    }
    position = end;
  }
  return strips;
}

// COCO packs a signed number into letters of five bits, the lowest first; a sixth bit says that more follow.
// From the fourth on, a number is the difference from the one two places before it.
function runLengths(letters) {
  const lengths = [];
  let value = 0, unit = 1;
  for (const letter of letters) {
    const bits = letter.charCodeAt(0) - 48;
    value += (bits & 31) * unit;
    unit *= 32;
    if (bits & 32) continue;
    lengths.push(value - (bits & 16 ? unit : 0) + (lengths.length > 2 ? lengths.at(-2) : 0));
    [value, unit] = [0, 1];
  }
  return lengths;
}
