package io.cudapool.guest.replay;

import java.util.List;

/** What runs must share for one graph to serve them. */
record Shape(List<String> inputs, Layout layout, List<String> outputs) {

}
