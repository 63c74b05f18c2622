// From a file or a camera to pixels, as teamdetr reads them: upright, over white, with no colour profile applied.

const MOST_PIXELS = 4096 * 4096; // of a canvas, on phones

// For each EXIF orientation, the matrix that turns the stored picture upright.
const TO_UPRIGHT = {
  1: [1, 0, 0, 1], 2: [-1, 0, 0, 1], 3: [-1, 0, 0, -1], 4: [1, 0, 0, -1],
  5: [0, 1, 1, 0], 6: [0, 1, -1, 0], 7: [0, -1, -1, 0], 8: [0, -1, 1, 0],
};

/** Gives the upright `width` and `height`, and the `pixels`, which are fewer if the picture is very large. */
export function pixelsOf(source, storedWidth, storedHeight, orientation = 1) {
  const [width, height] = orientation > 4 ? [storedHeight, storedWidth] : [storedWidth, storedHeight];
  const scale = Math.min(1, Math.sqrt(MOST_PIXELS / (width * height)));
  const canvas = new OffscreenCanvas(Math.max(1, Math.floor(scale * width)), Math.max(1, Math.floor(scale * height)));
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = scale < 1 ? "high" : "low";
  context.translate(canvas.width / 2, canvas.height / 2);
  context.scale(canvas.width / width, canvas.height / height);
  context.transform(...TO_UPRIGHT[orientation], 0, 0);
  context.drawImage(source, -storedWidth / 2, -storedHeight / 2);
  return { width, height, pixels: context.getImageData(0, 0, canvas.width, canvas.height) };
}

/** As `pixelsOf`. A large JPEG is decoded at a fraction of its size that has `atLeast` this [width, height]. */
export async function readPicture(file, atLeast) {
  const content = await file.arrayBuffer().catch(() => {
    throw new Error("It cannot be read. Choose one picture, not a folder.");
  });
  const bytes = new Uint8Array(content);
  if (textAt(bytes, 1, 3) === "PNG" && bytes[24] === 16) {
    throw new Error("It has 16 bits a channel, and a browser keeps only 8. Use teamdetr predict for it.");
  }
  const orientation = textAt(bytes, 8, 4) === "WEBP" ? takeOrientation(bytes) : 1;
  const bitmap = await createImageBitmap(new Blob([bytes]), { colorSpaceConversion: "none" }).catch(() => {
    throw new Error("It is damaged, or not a picture that this browser can open. Try JPEG or PNG.");
  });
  const isJpeg = bytes[0] === 0xff && bytes[1] === 0xd8;
  const small = isJpeg && atLeast ? await smallPixels(bytes, bitmap, atLeast).catch(() => null) : null;
  const { width, height } = bitmap;
  const picture = small ? { width, height, pixels: small } : pixelsOf(bitmap, width, height, orientation);
  bitmap.close();
  return picture;
}

// Pillow's draft: libjpeg decodes at a half, a quarter or an eighth. Shrinking afterwards gives other grey levels.
async function smallPixels(bytes, { width, height }, [leastWidth, leastHeight]) {
  const factor = [8, 4, 2].find((each) => each * leastWidth <= width && each * leastHeight <= height);
  if (!factor || !globalThis.ImageDecoder) return null;
  const desiredWidth = Math.ceil(width / factor);
  const desiredHeight = Math.ceil(height / factor);
  const options = { data: bytes, type: "image/jpeg", colorSpaceConversion: "none", desiredWidth, desiredHeight };
  const decoder = new ImageDecoder(options);
  const { image } = await decoder.decode().finally(() => decoder.close());
  const isAsAsked = image.displayWidth === desiredWidth && image.displayHeight === desiredHeight;
  const pixels = isAsAsked ? pixelsOf(image, desiredWidth, desiredHeight).pixels : null;
  image.close();
  return pixels;
}

const textAt = (bytes, start, length) => String.fromCharCode(...bytes.subarray(start, start + length));

// Only some browsers turn a WebP file upright. This returns its orientation, and leaves 1 in its place.
function takeOrientation(bytes) {
  const view = new DataView(bytes.buffer);
  try {
    let chunk = 12;
    while (textAt(bytes, chunk, 4) !== "EXIF") chunk += 8 + 2 * Math.ceil(view.getUint32(chunk + 4, true) / 2);
    const tiff = chunk + (textAt(bytes, chunk + 8, 4) === "Exif" ? 14 : 8);
    const isLittle = textAt(bytes, tiff, 2) === "II";
    const table = tiff + view.getUint32(tiff + 4, isLittle);
    for (let row = 0; row < view.getUint16(table, isLittle); row++) {
      const entry = table + 2 + 12 * row;
      if (view.getUint16(entry, isLittle) !== 0x0112) continue;
      const orientation = view.getUint16(entry + 8, isLittle);
      view.setUint16(entry + 8, 1, isLittle);
      return orientation in TO_UPRIGHT ? orientation : 1;
    }
  } catch (error) {
    if (!(error instanceof RangeError)) throw error; // the end of a file that has no EXIF data
  }
  return 1;
}
