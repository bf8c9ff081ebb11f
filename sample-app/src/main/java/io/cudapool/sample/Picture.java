package io.cudapool.sample;

import java.awt.color.ColorSpace;
import java.awt.image.BufferedImage;
import java.awt.image.ColorModel;
import java.awt.image.ComponentColorModel;
import java.awt.image.DataBufferInt;
import java.awt.image.DirectColorModel;
import java.awt.image.Raster;
import java.io.IOException;
import java.io.OutputStream;
import javax.imageio.ImageIO;
import javax.imageio.stream.ImageOutputStream;
import javax.imageio.stream.MemoryCacheImageOutputStream;

/**
 * An upright image as ARGB pixels in sRGB, row by row.
 */
@SuppressWarnings("ArrayRecordComponent")
record Picture(int[] pixels, int width, int height, boolean hasAlpha) {

	/**
	 * Takes an image's colours for sRGB, and turns it upright.
	 * @param orientation how the camera was held, as EXIF counts it: 1 is upright
	 */
	static Picture of(BufferedImage decoded, int orientation) {
		BufferedImage image = switch (decoded.getColorModel().getNumColorComponents()) {
			case 1 -> greyAsRgb(decoded);
			case 3 -> decoded;
			default -> throw new IllegalArgumentException("The image is neither grey nor RGB.");
		};
		boolean transposed = orientation >= 5 && orientation <= 8;
		boolean flipX = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
		boolean flipY = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
		int width = image.getWidth();
		int height = image.getHeight();
		int[] pixels = new int[width * height];
		int[] row = new int[width];
		for (int y = 0; y < height; y++) {
			image.getRGB(0, flipY ? height - 1 - y : y, width, 1, row, 0, width);
			for (int x = 0; x < width; x++) {
				pixels[transposed ? x * height + y : y * width + x] = row[flipX ? width - 1 - x : x];
			}
		}
		return new Picture(pixels, transposed ? height : width, transposed ? width : height,
				image.getColorModel().hasAlpha());
	}

	/** Java would take the grey for linear light, and wash it out. */
	private static BufferedImage greyAsRgb(BufferedImage grey) {
		ColorModel model = grey.getColorModel();
		int[] bands = model.hasAlpha() ? new int[] { 0, 0, 0, 1 } : new int[] { 0, 0, 0 };
		return new BufferedImage(
				new ComponentColorModel(ColorSpace.getInstance(ColorSpace.CS_sRGB), model.hasAlpha(), false,
						model.getTransparency(), model.getTransferType()),
				Raster.createInterleavedRaster(grey.getRaster().getDataBuffer(), grey.getWidth(), grey.getHeight(),
						grey.getWidth() * model.getNumComponents(), model.getNumComponents(), bands, null),
				false, null);
	}

	Picture withPixels(int[] others) {
		return new Picture(others, this.width, this.height, this.hasAlpha);
	}

	void writePng(OutputStream out) throws IOException {
		DirectColorModel model = this.hasAlpha ? (DirectColorModel) ColorModel.getRGBdefault()
				: new DirectColorModel(24, 0xff0000, 0xff00, 0xff);
		BufferedImage image = new BufferedImage(model,
				Raster.createWritableRaster(model.createCompatibleSampleModel(this.width, this.height),
						new DataBufferInt(this.pixels, this.pixels.length), null),
				false, null);
		try (ImageOutputStream stream = new MemoryCacheImageOutputStream(out)) {
			ImageIO.write(image, "png", stream);
		}
	}

}
