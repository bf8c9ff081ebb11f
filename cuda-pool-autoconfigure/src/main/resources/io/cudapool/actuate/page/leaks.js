// The suspected leaks. Entries are kept between polls, so that an open stack stays open and keeps the focus.

import { fromTemplate, setText } from './dom.js';
import { bytes, count, duration } from './format.js';

export class LeakList {

	constructor(part) {
		this.summary = part('leak-count');
		this.list = part('leaks');
		this.entries = new Map();
	}

	show({ suspectedLeaks: leaks, suspectedLeakCount: total }) {
		const shown = (total > leaks.length) ? `; these are the largest ${leaks.length}` : '';
		setText(this.summary, total ? `${count(total, 'buffer')}${shown}. Open one to see where it was allocated.`
			: 'None among the watched buffers.');
		const addresses = new Set(leaks.map((leak) => leak.address));
		for (const [address, entry] of this.entries) {
			if (!addresses.has(address)) {
				entry.remove();
				this.entries.delete(address);
			}
		}
		leaks.forEach((leak, index) => {
			const entry = this.entries.get(leak.address) ?? fromTemplate('leak');
			this.entries.set(leak.address, entry);
			if (this.list.children[index] !== entry) {
				this.list.insertBefore(entry, this.list.children[index] ?? null);
			}
			const why = leak.collected ? 'collected unclosed, allocated' : 'still held, allocated';
			setText(entry.querySelector('strong'), bytes(leak.sizeBytes));
			setText(entry.querySelector('bdi'), leak.label ?? '');
			setText(entry.querySelector('span'), `· ${why} ${duration(leak.ageSeconds)} ago`);
			setText(entry.querySelector('pre'), [leak.address, ...leak.allocatedAt].join('\n  at '));
		});
	}

}
