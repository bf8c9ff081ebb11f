package io.cudapool.sample;

import java.awt.Dimension;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Iterator;
import java.util.List;
import java.util.regex.Pattern;
import javax.imageio.ImageIO;
import javax.imageio.ImageReader;
import javax.imageio.stream.FileImageInputStream;
import javax.imageio.stream.ImageInputStream;

import com.drew.imaging.jpeg.JpegMetadataReader;
import com.drew.imaging.jpeg.JpegProcessingException;
import com.drew.metadata.Directory;
import com.drew.metadata.MetadataException;
import com.drew.metadata.exif.ExifIFD0Directory;
import com.drew.metadata.exif.ExifReader;

import org.springframework.http.HttpStatus;
import org.springframework.util.unit.DataSize;
import org.springframework.web.server.ResponseStatusException;

/**
 * A request's body. It waits in a temporary file, so that a slow or queued request costs
 * no Java heap.
 */
final class Upload implements AutoCloseable {

	/**
	 * The JPEG decoder only warns of these, and fills the rest of the image with grey.
	 */
	private static final Pattern DAMAGE = Pattern.compile("(?i)truncated|premature|corrupt(?!.*extraneous)");

	/** The two hyphens before a multipart boundary. */
	private static final short FORM_START = 0x2d2d;

	private final Path file = Files.createTempFile("blur", null);

	Upload() throws IOException {
	}

	/** Stores the body until it is over a limit, and returns the length stored. */
	long receive(InputStream body, DataSize limit) throws IOException {
		try (OutputStream out = Files.newOutputStream(this.file)) {
			byte[] chunk = new byte[8192];
			long length = 0;
			for (int count = body.read(chunk); count >= 0 && length <= limit.toBytes(); count = body.read(chunk)) {
				out.write(chunk, 0, count);
				length += count;
			}
			return length;
		}
	}

	/** Reads no more than the header. */
	Dimension size() throws IOException {
		return read((reader) -> new Dimension(reader.getWidth(0), reader.getHeight(0)));
	}

	Picture decode() throws IOException {
		return read((reader) -> {
			reader.addIIOReadWarningListener((source, warning) -> {
				if (DAMAGE.matcher(warning).find()) {
					throw new IllegalArgumentException(warning);
				}
			});
			return Picture.of(reader.read(0), orientation());
		});
	}

	/** How the camera was held, which Java's decoder leaves to its caller. */
	private int orientation() {
		try {
			Directory exif = JpegMetadataReader.readMetadata(this.file.toFile(), List.of(new ExifReader()))
				.getFirstDirectoryOfType(ExifIFD0Directory.class);
			return (exif != null) ? exif.getInt(ExifIFD0Directory.TAG_ORIENTATION) : 1;
		}
		catch (JpegProcessingException | MetadataException | IOException ex) {
			// It is a PNG, or does not say.
			return 1;
		}
	}

	private <T> T read(Step<T> step) throws IOException {
		try (ImageInputStream in = new FileImageInputStream(this.file.toFile())) {
			Iterator<ImageReader> readers = ImageIO.getImageReaders(in);
			ImageReader reader = readers.hasNext() ? readers.next() : null;
			if (reader == null || !reader.getFormatName().matches("(?i)png|jpeg")) {
				boolean form = in.length() >= 2 && in.readShort() == FORM_START;
				throw new ResponseStatusException(HttpStatus.BAD_REQUEST, form
						? "The body is a form, not a PNG or a JPEG. Send the file itself, as curl --data-binary @photo.jpg does."
						: "The file is not a PNG or a JPEG. Save the photo as one of those, or choose another.");
			}
			try {
				reader.setInput(in, true, true);
				return step.apply(reader);
			}
			catch (IOException | RuntimeException ex) {
				throw new ResponseStatusException(HttpStatus.BAD_REQUEST,
						"The photo is damaged, or of a rare kind. Save it again, or choose another.", ex);
			}
			finally {
				reader.dispose();
			}
		}
	}

	@Override
	public void close() throws IOException {
		Files.deleteIfExists(this.file);
	}

	private interface Step<T> {

		T apply(ImageReader reader) throws IOException;

	}

}
