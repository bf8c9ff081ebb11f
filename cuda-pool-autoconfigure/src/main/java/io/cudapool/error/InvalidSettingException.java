package io.cudapool.error;

import org.jspecify.annotations.Nullable;

/**
 * A setting cannot be used, by itself or on its device.
 */
public class InvalidSettingException extends IllegalArgumentException {

	private static final long serialVersionUID = 1L;

	private final String setting;

	private final String value;

	private final String problem;

	private final String remedy;

	private final @Nullable Integer device;

	public InvalidSettingException(String setting, Object value, String problem, String remedy,
			@Nullable Integer device) {
		super("Invalid " + setting + " '" + value + "'" + ((device != null) ? " for device " + device : "") + ": "
				+ problem + " " + remedy);
		this.setting = setting;
		this.value = value.toString();
		this.problem = problem;
		this.remedy = remedy;
		this.device = device;
	}

	/** The setting's name below {@code cuda.pool}, such as {@code initial-size}. */
	public String setting() {
		return this.setting;
	}

	public String value() {
		return this.value;
	}

	/** What is wrong, as a sentence. */
	public String problem() {
		return this.problem;
	}

	/** What to write instead, as a sentence. */
	public String remedy() {
		return this.remedy;
	}

	/** The device that the setting was applied to, if it depends on one. */
	public @Nullable Integer device() {
		return this.device;
	}

}
