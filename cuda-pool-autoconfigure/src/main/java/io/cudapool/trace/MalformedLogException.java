package io.cudapool.trace;

import java.io.IOException;

import io.cudapool.engine.base.Text;
import io.cudapool.error.Internal;

/**
 * A file is not a usable allocation log. The message gives the cause and the remedy, and
 * the line if there is one.
 *
 * @hidden
 */
@Internal
public final class MalformedLogException extends IOException {

	private static final long serialVersionUID = 1L;

	MalformedLogException(String message) {
		super(message);
	}

	MalformedLogException(long line, String message) {
		super("Line " + line + ": " + message);
	}

	/** The start of a text from the file, for a message. */
	static String quote(String text) {
		return Text.quote((text.length() > 40) ? text.substring(0, 40) + "..." : text);
	}

}
