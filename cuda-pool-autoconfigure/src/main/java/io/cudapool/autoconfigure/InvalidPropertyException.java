package io.cudapool.autoconfigure;

/**
 * A {@code cuda.pool} property that stops start-up.
 */
final class InvalidPropertyException extends IllegalArgumentException {

	private static final long serialVersionUID = 1L;

	final String property;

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
		super("Invalid " + property + " '" + value + "': " + problem + " " + remedy);
		this.property = property.toString();
		this.value = value.toString();
		this.problem = problem;
		this.remedy = remedy;
	}

}
