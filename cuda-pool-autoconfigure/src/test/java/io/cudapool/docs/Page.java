package io.cudapool.docs;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

import org.commonmark.node.Node;
import org.commonmark.parser.IncludeSourceSpans;
import org.commonmark.parser.Parser;

/**
 * A parsed page of the manual.
 */
record Page(Path file, Node root) {

	/** The README and every page under {@code docs}. */
	static List<Page> all() throws IOException {
		try (Stream<Path> files = Files.list(Path.of("../docs"))) {
			return Stream.concat(Stream.of(Path.of("../README.md")), files.filter(Page::isMarkdown).sorted())
				.map(Page::read)
				.toList();
		}
	}

	static boolean isMarkdown(Path file) {
		return file.toString().endsWith(".md");
	}

	static Page read(Path file) {
		try {
			return parse(file, Files.readString(file));
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
	}

	static Page parse(Path file, String markdown) {
		return new Page(file, Parser.builder().includeSourceSpans(IncludeSourceSpans.BLOCKS).build().parse(markdown));
	}

	/** The nodes of a type, in reading order. */
	<T extends Node> List<T> find(Class<T> type) {
		List<T> found = new ArrayList<>();
		collect(this.root, type, found);
		return found;
	}

	private static <T extends Node> void collect(Node parent, Class<T> type, List<T> found) {
		for (Node node = parent.getFirstChild(); node != null; node = node.getNext()) {
			if (type.isInstance(node)) {
				found.add(type.cast(node));
			}
			collect(node, type, found);
		}
	}

}
