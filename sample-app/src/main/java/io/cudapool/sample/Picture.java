package io.cudapool.sample;

import java.awt.color.ColorSpace;
import java.awt.image.BufferedImage;
import java.awt.image.ColorModel;
import java.awt.image.DataBufferInt;
import java.awt.image.DirectColorModel;
import java.awt.image.Raster;
import java.io.IOException;
import java.io.OutputStream;

import javax.imageio.ImageIO;
import javax.imageio.stream.ImageOutputStream;
import javax.imageio.stream.MemoryCacheImageOutputStream;

/**
 * An upright image as ARGB pixels, row by row.
 */
@SuppressWarnings("ArrayRecordComponent")
record Picture(int[] pixels, int width, int height, boolean hasAlpha) {

	/**
	 * Converts an image of any colour model.
	 * @param orientation how the camera was held, as EXIF counts it: 1 is upright
	 */
	static Picture of(BufferedImage image, int orientation) {
		boolean transposed = orientation >= 5;
		boolean flipX = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
		boolean flipY = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
		int width = image.getWidth();
		int height = image.getHeight();
		int[] pixels = new int[width * height];
		int[] row = new int[width];
		for (int y = 0; y < height; y++) {
			readRow(image, flipY ? height - 1 - y : y, row);
			for (int x = 0; x < width; x++) {
				pixels[transposed ? x * height + y : y * width + x] = row[flipX ? width - 1 - x : x];
			}
		}
		return new Picture(pixels, transposed ? height : width, transposed ? width : height,
				image.getColorModel().hasAlpha());
	}

	private static void readRow(BufferedImage image, int y, int[] row) {
		ColorModel model = image.getColorModel();
		if (model.getColorSpace().getType() != ColorSpace.TYPE_GRAY) {
			image.getRGB(0, y, row.length, 1, row, 0, row.length);
			return;
		}
		// getRGB takes grey for linear light, and would brighten it.
		Raster raster = image.getRaster();
		float scale = 255f / ((1 << model.getComponentSize(0)) - 1);
		for (int x = 0; x < row.length; x++) {
			int alpha = model.hasAlpha() ? Math.round(raster.getSample(x, y, 1) * scale) : 255;
			row[x] = (alpha << 24) | (Math.round(raster.getSample(x, y, 0) * scale) * 0x010101);
		}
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
