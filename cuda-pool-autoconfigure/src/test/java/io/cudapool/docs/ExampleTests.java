package io.cudapool.docs;

import java.io.IOException;
import java.net.URI;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import javax.tools.Diagnostic;
import javax.tools.DiagnosticCollector;
import javax.tools.JavaCompiler;
import javax.tools.JavaFileObject;
import javax.tools.SimpleJavaFileObject;
import javax.tools.StandardJavaFileManager;
import javax.tools.ToolProvider;

import org.commonmark.node.FencedCodeBlock;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Compiles the manual's Java blocks, each in a package of its own so that it sees only
 * what is public. A block that declares a class at the margin is a whole source file but
 * for its imports. Any other is the body of {@link #METHOD}.
 */
class ExampleTests {

	private static final String IMPORTS = Stream
		.of("io.cudapool", "io.cudapool.driver", "io.cudapool.driver.jcuda", "io.cudapool.driver.simulated",
				"ai.onnxruntime", "io.cudapool.guest.onnx", "io.cudapool.error", "io.cudapool.interop",
				"io.cudapool.metrics", "io.cudapool.test", "io.cudapool.typed", "java.nio", "java.nio.file",
				"java.time", "java.util", "java.util.concurrent", "jcuda", "jcuda.driver", "jcuda.runtime",
				"org.junit.jupiter.api", "org.slf4j", "org.springframework.http",
				"org.springframework.beans.factory.annotation", "org.springframework.context.annotation",
				"org.springframework.stereotype", "org.springframework.web.bind.annotation", "reactor.core.publisher",
				"static org.assertj.core.api.Assertions")
		.map((name) -> "import " + name + ".*; ")
		.collect(Collectors.joining());

	private static final String METHOD = "void run(CudaPools pools, DevicePool pool, CudaStream stream,"
			+ " CachingAllocator caching, CudaKernel kernel, byte[] pixels)";

	private static final Pattern CLASS = Pattern.compile("^(public |final )*(class|interface) ", Pattern.MULTILINE);

	/** CI builds the blocks of this page as applications, and runs them. */
	private static final String NEEDS_FRAMEWORKS = "getting-started.md";

	@TempDir
	Path classes;

	@Test
	void everyJavaBlockOfTheManualCompiles() throws IOException {
		List<Example> examples = examplesOf(Page.all());
		assertThat(examples).extracting((example) -> example.page).contains("onnx-runtime.md", "kernels.md");
		assertThat(errorsIn(examples)).isEmpty();
	}

	@ParameterizedTest
	@ValueSource(strings = { "pool.noSuchMethod();", "pool.allocate(1)", "Object hidden = pools.shared;",
			"class Broken { int size = \"large\"; }" })
	void aBrokenBlockIsReportedWithItsPageAndLine(String code) throws IOException {
		Page page = Page.parse(Path.of("broken.md"), "# Title\n\n```java\n" + code + "\n```\n");
		assertThat(errorsIn(examplesOf(List.of(page)))).singleElement().asString().startsWith("broken.md:4: ");
	}

	private static List<Example> examplesOf(List<Page> pages) {
		List<Example> examples = new ArrayList<>();
		for (Page page : pages) {
			for (FencedCodeBlock block : page.find(FencedCodeBlock.class)) {
				if (block.getInfo().equalsIgnoreCase("java") && !page.file().endsWith(NEEDS_FRAMEWORKS)) {
					examples.add(new Example("example" + examples.size(), page, block));
				}
			}
		}
		return examples;
	}

	private List<String> errorsIn(List<Example> examples) throws IOException {
		JavaCompiler compiler = ToolProvider.getSystemJavaCompiler();
		DiagnosticCollector<JavaFileObject> diagnostics = new DiagnosticCollector<>();
		List<String> options = List.of("--release", "17", "-proc:none", "-d", this.classes.toString(), "-classpath",
				System.getProperty("java.class.path"));
		try (StandardJavaFileManager files = compiler.getStandardFileManager(diagnostics, null, null)) {
			compiler.getTask(null, files, diagnostics, options, null, examples).call();
		}
		return diagnostics.getDiagnostics()
			.stream()
			.filter((diagnostic) -> diagnostic.getKind() == Diagnostic.Kind.ERROR)
			.map((error) -> ((error.getSource() instanceof Example example) ? example.page : "javac") + ":"
					+ error.getLineNumber() + ": " + error.getMessage(Locale.ROOT))
			.toList();
	}

	/** A block as a source file, whose line numbers are those of its page. */
	private static final class Example extends SimpleJavaFileObject {

		private final String page;

		private final String source;

		Example(String packageName, Page page, FencedCodeBlock block) {
			super(URI.create("string:///" + packageName + "/Example.java"), Kind.SOURCE);
			this.page = page.file().getFileName().toString();
			String code = "\n".repeat(block.getSourceSpans().get(0).getLineIndex() + 1) + block.getLiteral();
			this.source = "package " + packageName + "; " + IMPORTS
					+ (CLASS.matcher(code).find() ? code : "class Example { " + METHOD + " {" + code + "} }");
		}

		@Override
		public CharSequence getCharContent(boolean ignoreEncodingErrors) {
			return this.source;
		}

		/** A public class may have any name. */
		@Override
		public boolean isNameCompatible(String simpleName, Kind kind) {
			return !simpleName.endsWith("-info");
		}

	}

}
