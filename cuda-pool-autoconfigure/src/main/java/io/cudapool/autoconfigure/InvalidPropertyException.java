package io.cudapool.autoconfigure;

/**
 * A {@code cuda.pool} property that stops start-up.
 */
final class InvalidPropertyException extends IllegalArgumentException {

	private static final long serialVersionUID = 1L;

	final String property;

	/** The key or group whose place in a file is reported. */
	final String key;

	final String value;

	final String problem;

	final String remedy;

	/**
	 * Creates the exception.
	 * @param property the full name
	 * @param problem what is wrong, as a sentence
	 * @param remedy what to write instead, as a sentence
	 */
	InvalidPropertyException(Object property, Object value, String problem, String remedy) {
		this(property, property, value, problem, remedy);
	}

	/** For a fault in one entry of a list or a map, whose full name is {@code key}. */
	InvalidPropertyException(Object property, Object key, Object value, String problem, String remedy) {
		super("Invalid " + property + " '" + value + "': " + problem + " " + remedy);
		this.property = property.toString();
		this.key = key.toString();
		this.value = value.toString();
		this.problem = problem;
		this.remedy = remedy;
	}

}
