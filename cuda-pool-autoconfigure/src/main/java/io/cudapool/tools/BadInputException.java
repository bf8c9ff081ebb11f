package io.cudapool.tools;

/**
 * An argument or a file cannot be used. The message gives the cause and the remedy.
 */
final class BadInputException extends RuntimeException {

	private static final long serialVersionUID = 1L;

	BadInputException(String message) {
		super(message);
	}

}
