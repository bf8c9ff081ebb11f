package io.cudapool;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Objects;

import io.cudapool.driver.KernelTwin;
import io.cudapool.engine.stream.Kernel;

/**
 * A kernel in PTX. It is immutable and belongs to no device: each context loads it on its
 * first launch there, and unloads its PTX once no kernel or open graph refers to that.
 * PTX with {@code __device__} variables stays loaded until the pool closes, and kernels
 * made from the same text share them. See {@link CudaStream#launch}.
 */
public final class CudaKernel {

	final Kernel state;

	private CudaKernel(Kernel state) {
		this.state = state;
	}

	/**
	 * A kernel from PTX text.
	 * @param name its entry's name, which is mangled unless it is {@code extern "C"}
	 */
	public static CudaKernel fromPtx(String ptx, String name) {
		return new CudaKernel(new Kernel(ptx, name));
	}

	/**
	 * A kernel from a PTX file on the class path, found as {@link Class#getResource}
	 * does.
	 */
	public static CudaKernel fromResource(Class<?> base, String resource, String name) {
		try (InputStream in = base.getResourceAsStream(resource)) {
			if (in == null) {
				throw new IllegalArgumentException("There is no resource " + resource + " beside " + base.getName()
						+ ". Start the name with / to look from the top of the class path.");
			}
			return fromPtx(new String(in.readAllBytes(), StandardCharsets.UTF_8).replace("\uFEFF", ""), name);
		}
		catch (IOException ex) {
			throw new UncheckedIOException("Cannot read " + resource, ex);
		}
	}

	/** The same kernel, with Java code that runs in its place on the simulated driver. */
	public CudaKernel withTwin(KernelTwin twin) {
		return new CudaKernel(this.state.withTwin(Objects.requireNonNull(twin, "twin")));
	}

	public String name() {
		return this.state.name();
	}

	@Override
	public String toString() {
		return "CudaKernel[" + name() + "]";
	}

}
