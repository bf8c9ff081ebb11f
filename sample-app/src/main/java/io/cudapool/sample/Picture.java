package io.cudapool.sample;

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
 * An upright image as ARGB pixels in sRGB, row by row.
 */
@SuppressWarnings("ArrayRecordComponent")
record Picture(int[] pixels, int width, int height, boolean hasAlpha) {

	/** Converts an image of any colour model, and turns it upright. */
	static Picture of(BufferedImage image, Tags tags) {
		SrgbRows rows = new SrgbRows(image, tags.profile());
		int orientation = tags.orientation();
		boolean transposed = orientation >= 5;
		boolean flipX = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
		boolean flipY = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
		int width = image.getWidth();
		int height = image.getHeight();
		int[] pixels = new int[width * height];
		int[] row = new int[width];
		for (int y = 0; y < height; y++) {
			rows.read(flipY ? height - 1 - y : y, row);
			for (int x = 0; x < width; x++) {
				pixels[transposed ? x * height + y : y * width + x] = row[flipX ? width - 1 - x : x];
			}
		}
		return new Picture(pixels, transposed ? height : width, transposed ? width : height,
				image.getColorModel().hasAlpha());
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
