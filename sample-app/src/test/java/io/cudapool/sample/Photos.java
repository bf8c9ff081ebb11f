package io.cudapool.sample;

import java.awt.Transparency;
import java.awt.color.ColorSpace;
import java.awt.color.ICC_Profile;
import java.awt.image.BufferedImage;
import java.awt.image.ColorModel;
import java.awt.image.ComponentColorModel;
import java.awt.image.DataBuffer;
import java.awt.image.IndexColorModel;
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

	/** A CMYK profile in which only black ink shows, and lowers L* in proportion. */
	static byte[] blackInkProfile() {
		byte[] ramp = new byte[256];
		for (int i = 0; i < ramp.length; i++) {
			ramp[i] = (byte) i;
		}
		ByteBuffer table = ByteBuffer.allocate(48 + 7 * 256 + 16 * 3).put(bytes("mft1\0\0\0\0\4\3\2\0"));
		for (int i = 0; i < 9; i++) {
			table.putInt((i % 4 == 0) ? 0x10000 : 0);
		}
		table.put(join(ramp, ramp, ramp, ramp));
		for (int corner = 0; corner < 16; corner++) {
			table.put((byte) ((corner % 2 == 0) ? 255 : 0)).putShort((short) 0x8080);
		}
		table.put(join(ramp, ramp, ramp));
		ByteBuffer header = ByteBuffer.allocate(144)
			.putInt(0, 144 + table.capacity())
			.putInt(8, 0x02100000)
			.put(12, bytes("scnrCMYKLab "))
			.put(36, bytes("acsp"))
			.put(68, HexFormat.of().parseHex("0000f6d6000100000000d32d"))
			.putInt(128, 1)
			.put(132, bytes("A2B0"))
			.putInt(136, 144)
			.putInt(140, table.capacity());
		return join(header.array(), table.array());
	}

	/** An 8 x 8 JPEG of these inks, in either of the forms that Photoshop stores. */
	static byte[] cmyk(boolean ycck, int c, int m, int y, int k) {
		double luma = 0.299 * c + 0.587 * m + 0.114 * y;
		int[] stored = ycck
				? new int[] { (int) Math.round(luma), (int) Math.round(128 + (y - luma) / 1.772),
						(int) Math.round(128 + (c - luma) / 1.402), 255 - k }
				: new int[] { 255 - c, 255 - m, 255 - y, 255 - k };
		WritableRaster raster = Raster.createInterleavedRaster(DataBuffer.TYPE_BYTE, 8, 8, 4, null);
		fill(raster, stored);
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
		return withSegment(file.toByteArray(), 0xee, bytes("Adobe\0d\0\0\0\0" + (ycck ? "\2" : "\0")));
	}

	private static void fill(WritableRaster raster, int... samples) {
		for (int i = 0; i < 64; i++) {
			raster.setPixel(i % 8, i / 8, samples);
		}
	}

	private static boolean isPng(byte[] file) {
		return file[1] == 'P';
	}

	private static byte[] withChunk(byte[] png, String type, byte[] content) {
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

		RGB, ALPHA, DEEP, PALETTE, GREY, GREY_PALETTE;

		BufferedImage image() {
			return switch (this) {
				case RGB -> flat(direct(ColorSpace.CS_sRGB, false, DataBuffer.TYPE_BYTE), 0x20, 0x60, 0xc0);
				case ALPHA -> flat(direct(ColorSpace.CS_sRGB, true, DataBuffer.TYPE_BYTE), 0x20, 0x60, 0xc0, 0x80);
				case DEEP -> flat(direct(ColorSpace.CS_sRGB, false, DataBuffer.TYPE_USHORT), 0x2020, 0x6060, 0xc0c0);
				case PALETTE -> flat(palette(0x802060c0), 1);
				case GREY -> flat(direct(ColorSpace.CS_GRAY, false, DataBuffer.TYPE_BYTE), 0x60);
				case GREY_PALETTE -> flat(palette(0xff606060), 1);
			};
		}

		private static ColorModel direct(int space, boolean alpha, int type) {
			return new ComponentColorModel(ColorSpace.getInstance(space), alpha, false,
					alpha ? Transparency.TRANSLUCENT : Transparency.OPAQUE, type);
		}

		private static ColorModel palette(int argb) {
			return new IndexColorModel(1, 2, new int[] { 0xff000000, argb }, 0, true, -1, DataBuffer.TYPE_BYTE);
		}

		private static BufferedImage flat(ColorModel model, int... samples) {
			WritableRaster raster = model.createCompatibleWritableRaster(8, 8);
			fill(raster, samples);
			return new BufferedImage(model, raster, false, null);
		}

	}

}
