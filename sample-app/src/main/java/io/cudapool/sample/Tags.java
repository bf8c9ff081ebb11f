package io.cudapool.sample;

import java.awt.color.ColorSpace;
import java.awt.color.ICC_Profile;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.io.RandomAccessFile;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.zip.InflaterInputStream;

import com.drew.imaging.jpeg.JpegProcessingException;
import com.drew.imaging.jpeg.JpegSegmentData;
import com.drew.imaging.jpeg.JpegSegmentReader;
import com.drew.imaging.jpeg.JpegSegmentType;
import com.drew.lang.ByteArrayReader;
import com.drew.metadata.Directory;
import com.drew.metadata.Metadata;
import com.drew.metadata.exif.ExifIFD0Directory;
import com.drew.metadata.exif.ExifReader;
import org.jspecify.annotations.Nullable;

/**
 * What a file says about showing its pixels, and Java's decoders leave to the caller. As
 * in a browser, what cannot be read is ignored.
 *
 * @param orientation how the camera was held, as EXIF counts it: 1 is upright
 * @param profile the colour profile that the decoded pixels are in
 */
record Tags(int orientation, @Nullable ICC_Profile profile) {

	private static final String ICC_SEGMENT = "ICC_PROFILE\0";

	private static final int MAX_PROFILE_BYTES = 4 << 20;

	static Tags ofJpeg(File file) {
		try {
			JpegSegmentData segments = JpegSegmentReader.readSegments(file,
					List.of(JpegSegmentType.APP1, JpegSegmentType.APP2));
			Metadata exif = new Metadata();
			new ExifReader().readJpegSegments(segments.getSegments(JpegSegmentType.APP1), exif, JpegSegmentType.APP1);
			ByteArrayOutputStream joined = new ByteArrayOutputStream();
			// Each part of the profile follows its number and the count of parts.
			int start = ICC_SEGMENT.length() + 2;
			for (byte[] segment : segments.getSegments(JpegSegmentType.APP2)) {
				if (segment.length > start && text(segment).startsWith(ICC_SEGMENT)) {
					joined.write(segment, start, segment.length - start);
				}
			}
			ICC_Profile profile = profile(new ByteArrayInputStream(joined.toByteArray()));
			// The decoder has applied an RGB profile already.
			return new Tags(orientation(exif),
					(profile != null && profile.getColorSpaceType() != ColorSpace.TYPE_RGB) ? profile : null);
		}
		catch (JpegProcessingException | IOException ex) {
			return new Tags(1, null);
		}
	}

	static Tags ofPng(File file) throws IOException {
		Metadata exif = new Metadata();
		byte[] tiff = chunk(file, "eXIf");
		new ExifReader().extract(new ByteArrayReader(tiff), exif,
				ExifReader.startsWithJpegExifPreamble(tiff) ? ExifReader.JPEG_SEGMENT_PREAMBLE.length() : 0);
		byte[] packed = chunk(file, "iCCP");
		// The profile follows its name and the compression method.
		int start = Math.min(packed.length, text(packed).indexOf('\0') + 2);
		try (InputStream in = new InflaterInputStream(new ByteArrayInputStream(packed, start, packed.length - start))) {
			return new Tags(orientation(exif), profile(in));
		}
	}

	/** The content of a PNG's first chunk of a type, or no bytes. */
	private static byte[] chunk(File file, String type) throws IOException {
		try (RandomAccessFile in = new RandomAccessFile(file, "r")) {
			long end = in.length();
			byte[] name = new byte[4];
			for (long at = 8; at + 12 <= end;) {
				in.seek(at);
				long length = Integer.toUnsignedLong(in.readInt());
				in.readFully(name);
				at += length + 12;
				if (at <= end && text(name).equals(type)) {
					byte[] content = new byte[Math.toIntExact(length)];
					in.readFully(content);
					return content;
				}
			}
			return new byte[0];
		}
	}

	private static int orientation(Metadata exif) {
		Directory main = exif.getFirstDirectoryOfType(ExifIFD0Directory.class);
		Integer orientation = (main != null) ? main.getInteger(ExifIFD0Directory.TAG_ORIENTATION) : null;
		return (orientation != null && orientation <= 8) ? orientation : 1;
	}

	private static @Nullable ICC_Profile profile(InputStream in) {
		try {
			return ICC_Profile.getInstance(in.readNBytes(MAX_PROFILE_BYTES));
		}
		catch (IOException | IllegalArgumentException ex) {
			return null;
		}
	}

	private static String text(byte[] bytes) {
		return new String(bytes, StandardCharsets.ISO_8859_1);
	}

}
