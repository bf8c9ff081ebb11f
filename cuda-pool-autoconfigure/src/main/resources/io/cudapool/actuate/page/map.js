// The memory map: the server's spans laid end to end and wrapped like text, so that gaps between addresses take
// no room. A span of several small blocks is divided from top to bottom by their states.
// Listing blocks pauses allocation, so the map is loaded once and then only on request.

import { get, LONG_TIMEOUT } from './api.js';
import { keepDrawn, setText, surface } from './dom.js';
import { bytes, clock, count } from './format.js';

const ROWS = 8;
const STATES = ['used', 'pending', 'free'];
const HINT = 'Point at a block, or use the arrow keys.';

const sizeOf = (span) => span.usedBytes + span.pendingBytes + span.freeBytes;

function describe(span) {
	return STATES.filter((state) => span[`${state}Bytes`] > 0)
		.map((state) => `${bytes(span[`${state}Bytes`])} ${state}`).join(', ');
}

export class MemoryMap {

	constructor(device, part) {
		this.device = device;
		this.canvas = part('map');
		this.summary = part('map-summary');
		this.detail = part('map-detail');
		this.spans = [];
		this.selected = -1;
		this.loads = 0;
		keepDrawn(this.canvas, () => this.draw());
		part('refresh').addEventListener('click', () => this.load());
		this.canvas.addEventListener('keydown', (event) => this.onKey(event));
		for (const type of ['pointermove', 'pointerdown']) {
			this.canvas.addEventListener(type, ({ offsetX, offsetY }) => this.select(this.spanAt(
				Math.floor(ROWS * offsetY / this.canvas.clientHeight) + offsetX / this.canvas.clientWidth)));
		}
	}

	follow({ allocator, reservedBytes }) {
		this.usedOnly = allocator === 'driver';
		if (this.loads === 0 && reservedBytes > 0) {
			this.load();
		}
		else if (this.loads === 0) {
			setText(this.summary, 'No memory is reserved.');
		}
	}

	async load() {
		const load = ++this.loads;
		try {
			const map = await get(`${this.device}/map`, LONG_TIMEOUT);
			if (load === this.loads) {
				this.show(map);
			}
		}
		catch (error) {
			setText(this.summary, `The map was not refreshed. ${error.message}`);
		}
	}

	show(map) {
		let offset = 0;
		const inRows = () => ROWS * offset / sizeOf(map);
		this.spans = map.spans.map((span) => {
			const from = inRows();
			offset += sizeOf(span);
			return { ...span, from, to: inRows() };
		});
		this.selected = -1;
		const contents = map.count ? `: ${describe(map)}` : '';
		const note = this.usedOnly ? ' The driver’s pool does not list its free blocks.' : '';
		setText(this.summary, `${count(map.count, 'block')} at ${clock(Date.now())}${contents}.${note}`);
		setText(this.detail, map.count ? HINT : '');
		this.draw();
	}

	/** The span at a place that is given in rows from the start. */
	spanAt(place) {
		const index = this.spans.findIndex((span) => span.to > place);
		return index < 0 ? this.spans.length - 1 : index;
	}

	onKey(event) {
		const span = this.spans[this.selected];
		const index = {
			ArrowLeft: this.selected - 1,
			ArrowRight: this.selected + 1,
			ArrowUp: span ? Math.min(this.selected - 1, this.spanAt(span.from - 1)) : 0,
			ArrowDown: span ? Math.max(this.selected + 1, this.spanAt(span.from + 1)) : 0,
			Home: 0,
			End: this.spans.length - 1,
		}[event.key];
		if (index !== undefined && !event.altKey && !event.ctrlKey && !event.metaKey) {
			event.preventDefault();
			this.select(Math.max(0, index));
		}
	}

	select(index) {
		const span = this.spans[index];
		if (!span || index === this.selected) {
			return;
		}
		this.selected = index;
		const where = span.count > 1 ? `${count(span.count, 'block')} from ${span.address}` : span.address;
		setText(this.detail,
			[where, describe(span), span.tenant && `tenant ${span.tenant}`, span.label].filter(Boolean).join(' · '));
		this.draw();
	}

	draw() {
		const { pen, width, height, colours } = surface(this.canvas);
		const pitch = height / ROWS;
		const thickness = pitch - 2;
		const snap = (x) => Math.round(x * devicePixelRatio) / devicePixelRatio;
		const pieces = ({ from, to }, paint) => {
			for (let row = Math.floor(from); row < to; row++) {
				const left = snap(Math.max(0, from - row) * width);
				paint(left, row * pitch + 1, snap(Math.min(1, to - row) * width) - left);
			}
		};
		pen.fillStyle = colours.page;
		pieces({ from: 0, to: ROWS }, (x, y, length) => pen.fillRect(x, y, length, thickness));
		for (const span of this.spans) {
			pieces(span, (x, y, length) => {
				const gap = (span.count === 1 && length > 3) ? 1 : 0;
				for (const state of STATES) {
					const share = thickness * span[`${state}Bytes`] / sizeOf(span);
					pen.fillStyle = colours[state];
					pen.fillRect(x, y, length - gap, share);
					y += share;
				}
			});
		}
		if (this.selected >= 0) {
			pen.strokeStyle = colours.text;
			pen.lineWidth = 2;
			pieces(this.spans[this.selected], (x, y, length) => pen.strokeRect(x, y, Math.max(1, length), thickness));
		}
	}

}
