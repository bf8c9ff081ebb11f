package io.cudapool.sample;

import java.awt.Transparency;
import java.awt.color.ColorSpace;
import java.awt.color.ICC_Profile;
import java.awt.image.BufferedImage;
import java.awt.image.ColorModel;
import java.awt.image.ComponentColorModel;
import java.awt.image.DataBuffer;
import java.awt.image.Raster;
import java.awt.image.WritableRaster;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.zip.CRC32;
import java.util.zip.DeflaterInputStream;
import javax.imageio.IIOImage;
import javax.imageio.ImageIO;
import javax.imageio.ImageWriter;
import javax.imageio.stream.ImageOutputStream;
import javax.imageio.stream.MemoryCacheImageOutputStream;

/**
 * Makes files as cameras, scanners and printers' software write them.
 */
final class Photos {

	private static final int AFTER_PNG_HEADER = 33;

	private Photos() {
	}

	static byte[] turned(byte[] file, int orientation) {
		byte[] exif = HexFormat.of().parseHex("4d4d002a0000000800010112000300000001000" + orientation + "000000000000");
		return isPng(file) ? withChunk(file, "eXIf", exif) : withSegment(file, 0xe1, join(bytes("Exif\0\0"), exif));
	}

	/** A JPEG gets the profile in two segments, as it would a large one. */
	static byte[] withProfile(byte[] file, byte[] profile) {
		if (isPng(file)) {
			try (InputStream packed = new DeflaterInputStream(new ByteArrayInputStream(profile))) {
				return withChunk(file, "iCCP", join(bytes("Test\0\0"), packed.readAllBytes()));
			}
			catch (IOException ex) {
				throw new UncheckedIOException(ex);
			}
		}
		byte[] first = join(bytes("ICC_PROFILE\0\1\2"), Arrays.copyOf(profile, 100));
		byte[] second = join(bytes("ICC_PROFILE\0\2\2"), Arrays.copyOfRange(profile, 100, profile.length));
		return withSegment(withSegment(file, 0xe2, second), 0xe2, first);
	}

	static byte[] linearProfile(boolean grey) {
		return ICC_Profile.getInstance(grey ? ColorSpace.CS_GRAY : ColorSpace.CS_LINEAR_RGB).getData();
	}

	/** An 8 x 8 JPEG of these inks, as Photoshop stores it. */
	static byte[] cmyk(int c, int m, int y, int k) {
		WritableRaster raster = Raster.createInterleavedRaster(DataBuffer.TYPE_BYTE, 8, 8, 4, null);
		fill(raster, 255 - c, 255 - m, 255 - y, 255 - k);
		ByteArrayOutputStream file = new ByteArrayOutputStream();
		ImageWriter writer = ImageIO.getImageWritersByFormatName("jpeg").next();
		try (ImageOutputStream out = new MemoryCacheImageOutputStream(file)) {
			writer.setOutput(out);
			writer.write(new IIOImage(raster, null, null));
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
		finally {
			writer.dispose();
		}
		return withSegment(file.toByteArray(), 0xee, bytes("Adobe\0d\0\0\0\0\0"));
	}

	private static void fill(WritableRaster raster, int... samples) {
		for (int i = 0; i < 64; i++) {
			raster.setPixel(i % 8, i / 8, samples);
		}
	}

	private static boolean isPng(byte[] file) {
		return file[1] == 'P';
	}

	static byte[] withChunk(byte[] png, String type, byte[] content) {
		byte[] named = join(bytes(type), content);
		CRC32 sum = new CRC32();
		sum.update(named);
		return insert(png, AFTER_PNG_HEADER,
				ByteBuffer.allocate(named.length + 8).putInt(content.length).put(named).putInt((int) sum.getValue()));
	}

	private static byte[] withSegment(byte[] jpeg, int marker, byte[] content) {
		boolean jfif = jpeg[3] == (byte) 0xe0;
		return insert(jpeg, jfif ? 20 : 2,
				ByteBuffer.allocate(content.length + 4)
					.putShort((short) (0xff00 | marker))
					.putShort((short) (content.length + 2))
					.put(content));
	}

	private static byte[] insert(byte[] file, int at, ByteBuffer part) {
		return join(Arrays.copyOf(file, at), part.array(), Arrays.copyOfRange(file, at, file.length));
	}

	private static byte[] join(byte[]... parts) {
		ByteArrayOutputStream whole = new ByteArrayOutputStream();
		Arrays.stream(parts).forEach(whole::writeBytes);
		return whole.toByteArray();
	}

	private static byte[] bytes(String text) {
		return text.getBytes(StandardCharsets.ISO_8859_1);
	}

	/** Ways to store 8 x 8 pixels of the colour 2060c0, or of the grey 60. */
	enum Kind {

		RGB, ALPHA, GREY;

		BufferedImage image() {
			return switch (this) {
				case RGB -> flat(direct(ColorSpace.CS_sRGB, false), 0x20, 0x60, 0xc0);
				case ALPHA -> flat(direct(ColorSpace.CS_sRGB, true), 0x20, 0x60, 0xc0, 0x80);
				case GREY -> flat(direct(ColorSpace.CS_GRAY, false), 0x60);
			};
		}

		private static ColorModel direct(int space, boolean alpha) {
			return new ComponentColorModel(ColorSpace.getInstance(space), alpha, false,
					alpha ? Transparency.TRANSLUCENT : Transparency.OPAQUE, DataBuffer.TYPE_BYTE);
		}

		private static BufferedImage flat(ColorModel model, int... samples) {
			WritableRaster raster = model.createCompatibleWritableRaster(8, 8);
			fill(raster, samples);
			return new BufferedImage(model, raster, false, null);
		}

	}

}
