package io.cudapool.support;

import java.util.logging.Handler;
import java.util.logging.LogRecord;
import java.util.logging.Logger;

import io.cudapool.CudaPools;

/**
 * Collects what the pools log while it is open.
 */
public final class LogCapture extends Handler implements AutoCloseable {

	private final Logger logger = Logger.getLogger(CudaPools.class.getName());

	private final StringBuffer text = new StringBuffer();

	public LogCapture() {
		this.logger.addHandler(this);
	}

	public String text() {
		return this.text.toString();
	}

	@Override
	public void publish(LogRecord record) {
		this.text.append(record.getMessage() + "\n");
	}

	@Override
	public void flush() {
	}

	@Override
	public void close() {
		this.logger.removeHandler(this);
	}

}
