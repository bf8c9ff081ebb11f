package io.cudapool.docs;

import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.stream.Stream;

import org.commonmark.node.Code;
import org.commonmark.node.Heading;
import org.commonmark.node.Image;
import org.commonmark.node.Link;
import org.commonmark.node.Node;
import org.commonmark.node.Text;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Follows the manual's relative links, with anchors as GitHub makes them.
 */
class LinkTests {

	@Test
	void everyRelativeLinkResolves() throws IOException {
		Stream<String> broken = Page.all()
			.stream()
			.flatMap((page) -> brokenLinks(page).stream().map((link) -> page.file() + ": " + link));
		assertThat(broken).isEmpty();
	}

	@Test
	void theIndexLinksToEveryPage() throws IOException {
		List<Page> pages = Page.all();
		assertThat(destinations(pages.get(0))).contains("docs/README.md");
		assertThat(destinations(Page.read(Path.of("../docs/README.md")))).containsAll(pages.stream()
			.map((page) -> page.file().getFileName().toString())
			.filter((name) -> !name.equals("README.md"))
			.toList());
	}

	@Test
	void aMissingFileOrAnchorIsReported(@TempDir Path folder) throws IOException {
		Files.writeString(folder.resolve("other.md"), "# The driver's `pool`\n## Rules\n## Rules\n```\n# Code\n```\n");
		Path file = Files.writeString(folder.resolve("page.md"), """
				# Top
				[a](#top) [b](other.md#the-drivers-pool) [c](other.md#rules-1) [d](https://example.com/elsewhere)
				[e](#bottom) [f](other.md#code) [g](gone.md) ![h](gone.png)
				""");
		assertThat(brokenLinks(Page.read(file))).containsExactly("#bottom", "other.md#code", "gone.md", "gone.png");
	}

	private static List<String> destinations(Page page) {
		return Stream
			.concat(page.find(Link.class).stream().map(Link::getDestination),
					page.find(Image.class).stream().map(Image::getDestination))
			.toList();
	}

	private static List<String> brokenLinks(Page page) {
		return destinations(page).stream().filter((link) -> !resolves(page, URI.create(link))).toList();
	}

	private static boolean resolves(Page page, URI link) {
		if (link.isAbsolute()) {
			return true;
		}
		Path target = link.getPath().isEmpty() ? page.file() : page.file().resolveSibling(link.getPath());
		return Files.exists(target) && (link.getFragment() == null || !Page.isMarkdown(target)
				|| anchors(Page.read(target)).contains(link.getFragment()));
	}

	private static Set<String> anchors(Page page) {
		Set<String> anchors = new HashSet<>();
		for (Heading heading : page.find(Heading.class)) {
			String slug = textOf(heading).toLowerCase(Locale.ROOT)
				.replaceAll("[^\\p{L}\\p{N}_ -]", "")
				.replace(' ', '-');
			String anchor = slug;
			for (int repeat = 1; !anchors.add(anchor); repeat++) {
				anchor = slug + "-" + repeat;
			}
		}
		return anchors;
	}

	private static String textOf(Node parent) {
		StringBuilder text = new StringBuilder();
		for (Node node = parent.getFirstChild(); node != null; node = node.getNext()) {
			text.append((node instanceof Text plain) ? plain.getLiteral()
					: (node instanceof Code code) ? code.getLiteral() : textOf(node));
		}
		return text.toString();
	}

}
