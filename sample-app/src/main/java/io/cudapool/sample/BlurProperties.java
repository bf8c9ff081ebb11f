package io.cudapool.sample;

import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.util.unit.DataSize;

/**
 * The limits on one request.
 *
 * @param maxBody the largest file
 * @param maxPixels the most pixels; fewer if the Java heap is too small for that many
 */
@ConfigurationProperties("blur")
record BlurProperties(DataSize maxBody, int maxPixels) {
}
