package io.cudapool.driver.ipc;

import java.io.IOException;
import java.lang.System.Logger;
import java.lang.System.Logger.Level;
import java.nio.file.Path;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

import io.cudapool.driver.ipc.DescriptorSockets.Connection;
import io.cudapool.error.Internal;
import io.cudapool.error.SharingException;

/**
 * Hands a descriptor to each process of this user that connects to a socket. The
 * connection then stays open and silent, so that either side can tell when the other has
 * gone.
 * <p>
 * One daemon thread accepts, sends and at last closes everything; other threads only
 * close connections whose peer has gone. Invariant: once {@link #close} has returned, the
 * descriptor is not used again.
 *
 * @hidden
 */
@Internal
public final class DescriptorServer implements AutoCloseable {

	private static final Logger LOG = System.getLogger(DescriptorServer.class.getName());

	/** How soon the thread notices that it is to stop. */
	private static final int TURN_MILLIS = 100;

	private final Path path;

	private final SocketFile socket;

	private final int descriptor;

	private final byte[] message;

	private final Set<Connection> peers = ConcurrentHashMap.newKeySet();

	private final CompletableFuture<Boolean> stopped = new CompletableFuture<>();

	private volatile boolean closing;

	private DescriptorServer(Path path, SocketFile socket, int descriptor, byte[] message) {
		this.path = path;
		this.socket = socket;
		this.descriptor = descriptor;
		this.message = message.clone();
	}

	/** Starts serving a descriptor that the caller keeps open until it closes this. */
	public static DescriptorServer start(DescriptorSockets sockets, Path path, int descriptor, byte[] message) {
		try {
			DescriptorServer server = new DescriptorServer(path, SocketFile.listen(sockets, path), descriptor, message);
			Thread thread = new Thread(server::serve, "cuda-pool-sharing");
			thread.setDaemon(true);
			thread.start();
			return server;
		}
		catch (IOException ex) {
			throw new SharingException("Cannot share a pool at " + path + ". " + DescriptorClient.describe(ex), ex);
		}
	}

	private void serve() {
		try {
			while (!this.closing) {
				try {
					acceptOne();
					dropGonePeers();
				}
				catch (OutOfMemoryError ex) {
					// The Java heap may have room again by the next turn.
					LockSupport.parkNanos(TURN_MILLIS * 1_000_000L);
				}
			}
		}
		finally {
			try {
				this.peers.forEach(this::drop);
				this.socket.close();
			}
			catch (IOException ex) {
				LOG.log(Level.WARNING, "Could not remove the socket " + this.path, ex);
			}
			finally {
				this.stopped.complete(true);
			}
		}
	}

	private void acceptOne() {
		try {
			Connection peer = this.socket.listener().accept(TURN_MILLIS);
			if (peer != null) {
				greet(peer);
			}
		}
		catch (IOException ex) {
			// Most likely out of descriptors, which may pass.
			LOG.log(Level.WARNING, "Could not accept an importer at " + this.path + ": " + ex.getMessage());
			LockSupport.parkNanos(TimeUnit.SECONDS.toNanos(1));
		}
	}

	private void greet(Connection peer) {
		try {
			if (!peer.isSameUser()) {
				LOG.log(Level.WARNING, "Refused a process of another user at " + this.path);
				peer.close();
				return;
			}
			// Counted first, so that no importer holds the pool unseen.
			this.peers.add(peer);
			peer.send(this.descriptor, this.message);
		}
		catch (IOException ex) {
			LOG.log(Level.DEBUG, "An importer left " + this.path + " before the hand-over", ex);
			drop(peer);
		}
		catch (OutOfMemoryError ex) {
			drop(peer);
			throw ex;
		}
	}

	private void dropGonePeers() {
		this.peers.stream().filter(Connection::isPeerGone).forEach(this::drop);
	}

	private void drop(Connection peer) {
		this.peers.remove(peer);
		peer.close();
	}

	/** How many receivers are still connected. */
	public int peers() {
		dropGonePeers();
		return this.peers.size();
	}

	@Override
	public void close() {
		this.closing = true;
		this.stopped.join();
	}

}
