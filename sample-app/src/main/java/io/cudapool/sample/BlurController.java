package io.cudapool.sample;

import java.awt.Dimension;
import java.io.IOException;
import java.io.InputStream;
import java.math.BigDecimal;
import java.math.MathContext;
import java.math.RoundingMode;
import java.text.DecimalFormat;
import java.text.DecimalFormatSymbols;
import java.util.Locale;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

import jakarta.servlet.http.HttpServletResponse;

import org.springframework.http.HttpStatus;
import org.springframework.http.MediaType;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;

/**
 * {@code POST /blur}. The pool guards the GPU's memory, and a semaphore here guards the
 * Java heap: the images in progress may take a quarter of it.
 */
@RestController
class BlurController {

	private static final int MAX_SIDE = 16_384;

	/** The decoder's image, of up to 8 bytes a pixel, and the ARGB before and after. */
	private static final int HEAP_BYTES_PER_PIXEL = 16;

	private static final int HEAP_WAIT_SECONDS = 10;

	private final int heapPixels = (int) Math.min(Integer.MAX_VALUE,
			Runtime.getRuntime().maxMemory() / 4 / HEAP_BYTES_PER_PIXEL);

	private final Semaphore heap = new Semaphore(this.heapPixels, true);

	private final Blur blur;

	private final BlurProperties limits;

	BlurController(Blur blur, BlurProperties limits) {
		this.blur = blur;
		this.limits = limits;
	}

	/**
	 * The body is the first parameter on purpose. curl labels it as a form, and Tomcat
	 * would search it for the radius unless it was opened already.
	 */
	@PostMapping("/blur")
	void blur(InputStream body, @RequestParam(defaultValue = "8") String radius, HttpServletResponse response)
			throws IOException, InterruptedException, TimeoutException {
		int checkedRadius = checkRadius(radius);
		try (Upload upload = new Upload()) {
			long fileBytes = upload.receive(body, this.limits.maxBody());
			// First, since the page's PNG of too large a photo is also far larger than
			// its file.
			long pixels = checkPixels(upload.size());
			checkLength(fileBytes);
			// A small image can come with large metadata.
			int permits = (int) Math.min(this.heapPixels, pixels + fileBytes / HEAP_BYTES_PER_PIXEL);
			if (!this.heap.tryAcquire(permits, HEAP_WAIT_SECONDS, TimeUnit.SECONDS)) {
				throw new TimeoutException("Other images are using the Java heap.");
			}
			try {
				Picture picture = upload.decode();
				int[] blurred = this.blur.apply(picture.pixels(), picture.width(), picture.height(), checkedRadius);
				response.setContentType(MediaType.IMAGE_PNG_VALUE);
				picture.withPixels(blurred).writePng(response.getOutputStream());
			}
			finally {
				this.heap.release(permits);
			}
		}
	}

	private static int checkRadius(String text) {
		int radius = text.matches("\\d{1,9}") ? Integer.parseInt(text) : 0;
		if (radius < 1 || radius > Blur.MAX_RADIUS) {
			throw new ResponseStatusException(HttpStatus.BAD_REQUEST,
					"The radius must be a whole number from 1 to " + Blur.MAX_RADIUS + ".");
		}
		return radius;
	}

	private void checkLength(long bytes) {
		long limit = this.limits.maxBody().toBytes();
		if (bytes > limit) {
			throw new ResponseStatusException(HttpStatus.CONTENT_TOO_LARGE,
					"The file is over " + new DecimalFormat("0.###", DecimalFormatSymbols.getInstance(Locale.ROOT))
						.format(limit / 1048576.0) + " MB. Choose a smaller one.");
		}
	}

	private long checkPixels(Dimension size) {
		long pixels = (long) size.width * size.height;
		int limit = Math.min(this.limits.maxPixels(), this.heapPixels);
		String photo = "The photo is " + size.width + " x " + size.height;
		if (pixels > limit) {
			throw new ResponseStatusException(HttpStatus.CONTENT_TOO_LARGE,
					photo + ", or " + megapixels(pixels, RoundingMode.UP) + ". Choose one of at most "
							+ megapixels(limit, RoundingMode.DOWN) + ".");
		}
		if (Math.max(size.width, size.height) > MAX_SIDE) {
			throw new ResponseStatusException(HttpStatus.CONTENT_TOO_LARGE,
					photo + ". Choose one of at most " + MAX_SIDE + " pixels on a side.");
		}
		return pixels;
	}

	private static String megapixels(long pixels, RoundingMode rounding) {
		return BigDecimal.valueOf(pixels, 6).round(new MathContext(3, rounding)).stripTrailingZeros().toPlainString()
				+ " megapixels";
	}

}
