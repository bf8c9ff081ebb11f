package io.cudapool.sample;

import java.awt.image.BufferedImage;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.util.Random;

import javax.imageio.ImageIO;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.fail;

/**
 * A file to blur, and the right answer.
 */
record Job(byte[] file, int width, int radius, int[] expected) {

	/** Patches of random colour, so that a misplaced pixel shows after any blur. */
	static Job random(Random random, int width, int height, int radius) {
		boolean alpha = random.nextBoolean();
		int[] colours = random.ints(101).map((colour) -> alpha ? colour : colour | 0xff000000).toArray();
		int[] pixels = new int[width * height];
		for (int i = 0; i < pixels.length; i++) {
			pixels[i] = colours[(i % width / (radius + 2) + i / width / (radius + 1) * 37) % colours.length];
		}
		BufferedImage image = new BufferedImage(width, height,
				alpha ? BufferedImage.TYPE_INT_ARGB : BufferedImage.TYPE_INT_RGB);
		image.setRGB(0, 0, width, height, pixels, 0, width);
		return of(encode(image, "png"), pixels, width, radius);
	}

	static Job of(byte[] file, int[] pixels, int width, int radius) {
		return new Job(file, width, radius, ReferenceBlur.of(pixels, width, radius));
	}

	static byte[] encode(BufferedImage image, String format) {
		try {
			ByteArrayOutputStream out = new ByteArrayOutputStream();
			assertThat(ImageIO.write(image, format, out)).isTrue();
			return out.toByteArray();
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
	}

	static BufferedImage decode(byte[] file) {
		try {
			return ImageIO.read(new ByteArrayInputStream(file));
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
	}

	static int[] pixelsOf(BufferedImage image) {
		return image.getRGB(0, 0, image.getWidth(), image.getHeight(), null, 0, image.getWidth());
	}

	HttpResponse<byte[]> send(Client client) {
		return client.post("/blur?radius=" + this.radius, this.file);
	}

	/** Fails unless the answer is a PNG within one level of the reference everywhere. */
	void check(HttpResponse<byte[]> answer) {
		assertThat(answer.statusCode()).as(() -> new String(answer.body(), StandardCharsets.UTF_8)).isEqualTo(200);
		assertThat(answer.headers().firstValue("Content-Type")).hasValue("image/png");
		BufferedImage image = decode(answer.body());
		assertThat(image.getWidth()).isEqualTo(this.width);
		int[] actual = pixelsOf(image);
		assertThat(actual.length).isEqualTo(this.expected.length);
		for (int i = 0; i < actual.length; i++) {
			for (int shift = 0; shift < 32; shift += 8) {
				if (Math.abs(((actual[i] >> shift) & 0xff) - ((this.expected[i] >> shift) & 0xff)) > 1) {
					fail("Pixel %d of %d x %d at radius %d is %08x, not %08x", i, this.width, image.getHeight(),
							this.radius, actual[i], this.expected[i]);
				}
			}
		}
	}

}
