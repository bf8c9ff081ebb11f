package io.cudapool.sample;

import java.awt.color.CMMException;
import java.awt.color.ColorSpace;
import java.awt.color.ICC_Profile;
import java.awt.image.BufferedImage;
import java.awt.image.ColorConvertOp;
import java.awt.image.ColorModel;
import java.awt.image.DataBuffer;
import java.awt.image.IndexColorModel;
import java.awt.image.Raster;
import java.awt.image.WritableRaster;
import java.util.stream.IntStream;

import org.jspecify.annotations.Nullable;

/**
 * Reads a decoded image as ARGB in sRGB. {@link BufferedImage#getRGB} will not do: it
 * knows nothing of the file's profile, and takes grey and CMYK for linear light, which
 * washes them out.
 */
final class SrgbRows {

	private static final int FULL = 0xffff;

	private final BufferedImage image;

	private final @Nullable IndexColorModel palette;

	/** One row of grey, RGB or CMYK, in 16 bits a sample. */
	private final WritableRaster source;

	private final WritableRaster target;

	private final @Nullable ColorConvertOp conversion;

	SrgbRows(BufferedImage image, @Nullable ICC_Profile profile) {
		this.image = image;
		this.palette = (image.getColorModel() instanceof IndexColorModel indexed) ? indexed : null;
		int colours = image.getColorModel().getNumColorComponents();
		if (this.palette != null && profile != null && profile.getNumComponents() == 1 && isGrey(this.palette)) {
			colours = 1;
		}
		this.source = Raster.createInterleavedRaster(DataBuffer.TYPE_USHORT, image.getWidth(), 1, colours, null);
		this.target = Raster.createInterleavedRaster(DataBuffer.TYPE_USHORT, image.getWidth(), 1, 3, null);
		this.conversion = (profile != null) ? conversionFrom(profile) : null;
	}

	private static boolean isGrey(IndexColorModel palette) {
		return IntStream.range(0, palette.getMapSize())
			.allMatch((i) -> (palette.getRGB(i) & 0xffffff) == palette.getBlue(i) * 0x010101);
	}

	/** Returns null if the profile is damaged, or is for another kind of image. */
	private @Nullable ColorConvertOp conversionFrom(ICC_Profile profile) {
		try {
			ColorConvertOp trial = new ColorConvertOp(
					new ICC_Profile[] { profile, ICC_Profile.getInstance(ColorSpace.CS_sRGB) }, null);
			trial.filter(this.source, this.target);
			return trial;
		}
		catch (CMMException | IllegalArgumentException ex) {
			return null;
		}
	}

	void read(int y, int[] row) {
		int colours = this.source.getNumBands();
		int[] samples = new int[row.length * colours];
		readSamples(y, samples, row);
		if (this.conversion != null) {
			this.source.setPixels(0, 0, row.length, 1, samples);
			samples = this.conversion.filter(this.source, this.target).getPixels(0, 0, row.length, 1, (int[]) null);
			colours = 3;
		}
		for (int x = 0; x < row.length; x++) {
			for (int channel = 0, at = x * colours; channel < 3; channel++) {
				long level = switch (colours) {
					case 1 -> samples[at];
					case 3 -> samples[at + channel];
					default -> (long) (FULL - samples[at + channel]) * (FULL - samples[at + 3]) / FULL;
				};
				row[x] = (row[x] << 8) | toByte((int) level);
			}
		}
	}

	/** Fills in the colours in 16 bits, and the alphas in 8. */
	private void readSamples(int y, int[] samples, int[] alphas) {
		ColorModel model = this.image.getColorModel();
		int colours = this.source.getNumBands();
		int bands = this.image.getRaster().getNumBands();
		int[] stored = this.image.getRaster().getPixels(0, y, alphas.length, 1, (int[]) null);
		int scale = FULL / ((1 << model.getComponentSize(0)) - 1);
		for (int x = 0; x < alphas.length; x++) {
			if (this.palette != null) {
				int argb = this.palette.getRGB(stored[x]);
				for (int band = 0; band < colours; band++) {
					samples[x * colours + band] = ((argb >> (16 - 8 * band)) & 0xff) * 257;
				}
				alphas[x] = argb >>> 24;
			}
			else {
				for (int band = 0; band < colours; band++) {
					samples[x * colours + band] = stored[x * bands + band] * scale;
				}
				alphas[x] = (bands > colours) ? toByte(stored[x * bands + colours] * scale) : 0xff;
			}
		}
	}

	private static int toByte(int level) {
		return (level + 128) / 257;
	}

}
