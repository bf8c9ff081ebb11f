package io.cudapool.guest;

import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.HexFormat;
import java.util.stream.Stream;

import io.cudapool.error.CudaUnavailableException;
import io.cudapool.support.ChildJvm;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;
import org.junit.jupiter.api.io.TempDir;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

@Tag("guests")
class BridgeTests {

	private static final String SUPPORTED = "io.cudapool.guest.Bridge#isSupported";

	@Test
	@EnabledIf(SUPPORTED)
	void theLibraryIsBuiltFromThisSource() throws Exception {
		MessageDigest digest = MessageDigest.getInstance("SHA-256");
		try (Stream<Path> files = Files.list(Path.of("src/main/native"))) {
			for (Path file : files.sorted().toList()) {
				digest.update(Files.readAllBytes(file));
			}
		}
		assertThat(HexFormat.of().formatHex(digest.digest())).as("Run src/main/native/build, and commit the library")
			.startsWith(Bridge.check());
	}

	@Test
	@EnabledIf(SUPPORTED)
	void aBadFolderIsNamedAndAGoodOneIsLeftEmpty(@TempDir Path folder) throws Exception {
		assertThat(ChildJvm.run(Child.class, folder.toString())).contains(folder.resolve("missing").toString(),
				"-Dcudapool.bridge.tmpdir");
		assertThat(folder).isEmptyDirectory();
	}

	@Test
	void anotherPlatformIsRefusedWithTheRemedy() {
		assertThatExceptionOfType(CudaUnavailableException.class)
			.isThrownBy(() -> Bridge.requireSupported("Linux", "aarch64"))
			.withMessageContaining("Linux on x86-64, and this is Linux on aarch64");
	}

	@Test
	void aNoexecFolderIsToldFromAMissingRuntime() {
		assertThat(remedyFor("failed to map segment from shared object")).contains("/scratch", "noexec");
		assertThat(remedyFor("libstdc++.so.6: cannot open shared object file")).contains("Install libstdc++6");
	}

	private static String remedyFor(String linkError) {
		return Bridge.notLoaded(Path.of("/scratch"), new UnsatisfiedLinkError(linkError)).remedy().replace('\\', '/');
	}

	static final class Child {

		private Child() {
		}

		public static void main(String[] arguments) {
			System.setProperty(Bridge.FOLDER_PROPERTY, arguments[0] + "/missing");
			assertThatExceptionOfType(CudaUnavailableException.class).isThrownBy(Bridge::load)
				.satisfies((ex) -> System.out.println(ex.problem() + " " + ex.remedy()));
			System.setProperty(Bridge.FOLDER_PROPERTY, arguments[0]);
			Bridge.check();
		}

	}

}
