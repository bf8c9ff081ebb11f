package io.cudapool.sample;

import java.awt.Transparency;
import java.awt.color.ColorSpace;
import java.awt.image.BufferedImage;
import java.awt.image.ColorModel;
import java.awt.image.ComponentColorModel;
import java.awt.image.DataBuffer;
import java.io.ByteArrayInputStream;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.TimeoutException;

import io.cudapool.test.AutoConfigureCudaPool;
import io.cudapool.test.SimulatedGpu;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.boot.test.context.SpringBootTest.WebEnvironment;
import org.springframework.context.ApplicationContext;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

@SpringBootTest(webEnvironment = WebEnvironment.RANDOM_PORT,
		properties = { "cuda.pool.limit=16MiB", "cuda.pool.acquire-timeout=0", "blur.max-body=1MB",
				"blur.max-pixels=2000000" })
@AutoConfigureCudaPool
class BlurControllerTests {

	private final Job job = Job.random(new Random(1), 70, 40, 8);

	@Autowired
	private SimulatedGpu gpu;

	private Client client;

	@BeforeEach
	void connect(@Autowired ApplicationContext application) {
		this.client = new Client(application);
	}

	@Test
	void theRadiusIsEightByDefault() {
		this.job.check(this.client.post("/blur", this.job.file()));
	}

	@ParameterizedTest
	@ValueSource(strings = { "application/x-www-form-urlencoded", "image/jpeg", "text/plain", "multipart/form-data",
			"application/json", "nonsense" })
	void ignoresTheContentType(String type) {
		Job sharper = Job.random(new Random(2), 30, 30, 3);
		sharper.check(this.client.send(this.client.request("/blur?radius=3")
			.header("Content-Type", type)
			.POST(BodyPublishers.ofByteArray(sharper.file()))));
	}

	@ParameterizedTest
	@CsvSource({ "png, " + BufferedImage.TYPE_BYTE_INDEXED, "png, " + BufferedImage.TYPE_BYTE_BINARY,
			"png, " + BufferedImage.TYPE_4BYTE_ABGR, "jpeg, " + BufferedImage.TYPE_3BYTE_BGR })
	void blursWhatTheFileShows(String format, int type) {
		BufferedImage image = new BufferedImage(40, 30, type);
		image.setRGB(0, 0, 40, 30, new Random(type).ints(1200).toArray(), 0, 40);
		byte[] file = Job.encode(image, format);
		check(Job.of(file, Job.pixelsOf(Job.decode(file)), 40, 2));
	}

	@ParameterizedTest
	@CsvSource({ "png, true, 8, false", "png, true, 8, true", "png, true, 16, false", "png, true, 16, true",
			"png, false, 16, false", "png, false, 16, true", "jpeg, true, 8, false" })
	void keepsTheLevelsOfGreyAndDeepImages(String format, boolean grey, int bits, boolean alpha) {
		ColorModel model = new ComponentColorModel(
				ColorSpace.getInstance(grey ? ColorSpace.CS_GRAY : ColorSpace.CS_sRGB), alpha, false,
				alpha ? Transparency.TRANSLUCENT : Transparency.OPAQUE,
				(bits == 8) ? DataBuffer.TYPE_BYTE : DataBuffer.TYPE_USHORT);
		BufferedImage image = new BufferedImage(model, model.createCompatibleWritableRaster(8, 8), false, null);
		image.getRaster().setPixels(0, 0, 8, 8, filled(256, (bits == 8) ? 0x60 : 0x6060));
		check(new Job(Job.encode(image, format), 8, 2, filled(64, alpha ? 0x60606060 : 0xff606060)));
	}

	@ParameterizedTest
	@CsvSource({ "1, 32, 0, 0", "2, 32, 31, 0", "3, 32, 31, 15", "4, 32, 0, 15", "5, 16, 0, 0", "6, 16, 15, 0",
			"7, 16, 15, 31", "8, 16, 0, 31", "9, 32, 0, 0" })
	void turnsAPhotoUpright(int orientation, int width, int whiteX, int whiteY) {
		BufferedImage image = new BufferedImage(32, 16, BufferedImage.TYPE_INT_RGB);
		image.setRGB(0, 0, 8, 8, filled(64, -1), 0, 8);
		byte[] photo = Photos.turned(Job.encode(image, "jpeg"), orientation);
		BufferedImage blurred = Job.decode(this.client.post("/blur?radius=1", photo).body());
		assertThat(blurred.getWidth()).isEqualTo(width);
		assertThat(blurred.getRGB(whiteX, whiteY) & 0xff).isGreaterThan(240);
	}

	/** In linear light, the levels 20, 60 and c0 are sRGB's 63, a5 and e1. */
	@Test
	void appliesTheProfileOfAColourJpeg() {
		byte[] photo = Photos.withProfile(Job.encode(Photos.Kind.RGB.image(), "jpeg"), Photos.linearProfile(false));
		check(new Job(photo, 8, 2, filled(64, 0xff63a5e1)));
	}

	@Test
	void refusesCmyk() {
		assertRefused(this.client.post("/blur", Photos.cmyk(0xcc, 0x66, 0, 0x55)), 400, "of a rare kind");
	}

	@ParameterizedTest
	@ValueSource(strings = { "0", "-1", "65", "1.5", "abc", "99999999999" })
	void refusesABadRadius(String radius) {
		assertRefused(this.client.post("/blur?radius=" + radius, this.job.file()), 400, "from 1 to 64");
	}

	@Test
	void refusesWhatIsNoPngOrJpeg() {
		for (byte[] body : new byte[][] { {}, { 1, 2, 3 }, Job.encode(Job.decode(this.job.file()), "gif") }) {
			assertRefused(this.client.post("/blur", body), 400, "not a PNG or a JPEG");
		}
	}

	@Test
	void tellsAScriptThatSendsAFormHowToSendTheFile() {
		assertRefused(this.client.post("/blur", "--boundary\r\n".getBytes(StandardCharsets.UTF_8)), 400,
				"--data-binary");
	}

	@Test
	void doesNotBlameTheGpuForAFullJavaHeap() {
		assertThat(new PoolErrors().refuse(new TimeoutException()).getBody().getDetail())
			.isEqualTo("The server is busy with other photos. Try again.");
	}

	@ParameterizedTest
	@ValueSource(strings = { "png", "jpeg" })
	void refusesAnImageThatIsCutShort(String format) {
		BufferedImage image = new BufferedImage(64, 64, BufferedImage.TYPE_INT_RGB);
		image.setRGB(0, 0, 64, 64, new Random(1).ints(4096).toArray(), 0, 64);
		byte[] file = Job.encode(image, format);
		for (int length : new int[] { 12, file.length / 2 }) {
			assertRefused(this.client.post("/blur", Arrays.copyOf(file, length)), 400, "damaged");
		}
	}

	@ParameterizedTest
	@CsvSource({ "2000, 1001, 2.01 megapixels", "65536, 65536, at most 2 megapixels",
			"2147483647, 2147483647, at most 2 megapixels", "1, 16385, 16384 pixels on a side" })
	void refusesTooManyPixelsFromTheHeaderAlone(int width, int height, String reason) {
		byte[] header = ByteBuffer.wrap(Arrays.copyOf(this.job.file(), 33))
			.putInt(16, width)
			.putInt(20, height)
			.array();
		assertRefused(this.client.post("/blur", header), 413, reason);
		assertRefused(this.client.post("/blur", Arrays.copyOf(header, 2 << 20)), 413, reason);
	}

	@Test
	void refusesALargeBodyOfUnstatedLength() {
		assertRefused(
				this.client.send(this.client.request("/blur")
					.POST(BodyPublishers
						.ofInputStream(() -> new ByteArrayInputStream(Arrays.copyOf(this.job.file(), 5 << 20))))),
				413, "over 1 MB");
	}

	@Test
	void refusesForGoodWhatCanNeverFitThePool() {
		byte[] file = Job.encode(new BufferedImage(1000, 1000, BufferedImage.TYPE_BYTE_BINARY), "png");
		assertRefused(this.client.post("/blur", file), 413, "more GPU memory");
	}

	@Test
	void asksToRetryWhileThePoolIsFull() {
		this.gpu.injectOutOfMemory(0);
		assertRefused(this.job.send(this.client), 503, "Try again");
		this.gpu.restoreMemory(0);
		check(this.job);
	}

	@Test
	void aFailedGpuSendsClientsElsewhereAndTurnsLivenessDown() {
		this.gpu.injectStickyError(0);
		assertRefused(this.job.send(this.client), 503, "Try again");
		await().atMost(Duration.ofMinutes(1))
			.until(() -> this.client.send(this.client.request("/actuator/health/liveness")).statusCode() == 503);
	}

	@Test
	void asksToRetryWhileThePoolDrains() {
		this.client.control("drain");
		try {
			assertRefused(this.job.send(this.client), 503, "Try again");
		}
		finally {
			this.client.control("resume");
		}
		check(this.job);
	}

	@ParameterizedTest
	@CsvSource({ "/, Blur on the GPU", "/actuator/cudapool, simulated", "/actuator/health/liveness, UP",
			"/actuator/health/readiness, UP", "/actuator/metrics, cuda.pool.memory.used",
			"/actuator/prometheus, cuda_pool_memory_used" })
	void servesThePageAndTheActuator(String path, String content) {
		assertThat(Client.text(this.client.send(this.client.request(path)))).contains(content);
	}

	private void check(Job other) {
		other.check(other.send(this.client));
	}

	private static void assertRefused(HttpResponse<byte[]> answer, int status, String reason) {
		assertThat(Client.text(answer)).contains(reason);
		assertThat(answer.statusCode()).isEqualTo(status);
		assertThat(answer.headers().firstValue("Retry-After").isPresent()).isEqualTo(status == 503);
	}

	private static int[] filled(int length, int value) {
		int[] values = new int[length];
		Arrays.fill(values, value);
		return values;
	}

}
