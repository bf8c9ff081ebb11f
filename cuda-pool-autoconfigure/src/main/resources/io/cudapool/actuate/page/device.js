// One device's card.

import { Actions } from './actions.js';
import { Chart } from './chart.js';
import { fromTemplate, setRows, setText, setTone } from './dom.js';
import { bytes, count, hitRate, number } from './format.js';
import { LeakList } from './leaks.js';
import { MemoryMap } from './map.js';

const STATES = {
	ready: { tone: 'good', condition: () => '' },
	idle: { tone: 'plain', condition: () => 'Not used yet. It gets a CUDA context on its first allocation.' },
	draining: {
		tone: 'warn',
		condition: ({ id }) => `Draining: it takes no new work, and gives memory back as work ends. POST ${id}/resume undoes this.`,
	},
	failed: { tone: 'bad', condition: ({ error }) => `Failed. Only a restart recovers this device. ${error ?? ''}` },
};

export class DeviceCard {

	constructor(id) {
		this.element = fromTemplate('device');
		this.element.id = `device-${id}`;
		this.part = (name) => this.element.querySelector(`.${name}`);
		this.chart = new Chart(this.part('chart'));
		this.map = new MemoryMap(id, this.part);
		this.leaks = new LeakList(this.part);
		this.actions = new Actions(id, this.part, (device) => {
			this.show(device);
			this.map.load();
		});
	}

	start(writable, history, now) {
		this.actions.allow(writable);
		this.chart.restart(history, now);
	}

	show(device) {
		this.showState(device);
		this.showFigures(device);
		this.showTenants(device.tenants);
		this.chart.add(device);
		this.map.follow(device);
		this.leaks.show(device);
	}

	showState(device) {
		const { tone, condition } = STATES[device.state] ?? { tone: 'plain', condition: () => '' };
		setText(this.part('title'), `Device ${device.id} · ${device.name}`);
		this.part('title').title = device.uuid;
		setText(this.part('allocator'), `${device.allocator} allocator`);
		setText(this.part('state'), device.state);
		setTone(this.part('state'), tone);
		setText(this.part('condition'), condition(device));
		setTone(this.part('condition'), tone);
		this.element.classList.toggle('idle', device.state === 'idle');
	}

	showFigures(device) {
		const figure = (name, value, note) => {
			setText(this.part(`${name}-now`), value);
			setText(this.part(`${name}-note`), note);
		};
		figure('used', bytes(device.usedBytes), `peak ${bytes(device.peakUsedBytes)}`);
		figure('cached', bytes(device.cachedBytes), `${Math.round(100 * device.fragmentation)}% fragmentation`);
		figure('limit', bytes(device.limitBytes), `of ${bytes(device.totalBytes)}`);
		figure('hits', hitRate(device), `${count(device.hits, 'hit')}, ${count(device.misses, 'miss', 'misses')}`);
		figure('waiting', number(device.waiting), `${count(device.failures, 'request')} refused`);
		this.part('waiting-now').classList.toggle('attention', device.waiting > 0);
	}

	showTenants(tenants) {
		this.part('no-tenants').hidden = tenants.length > 0;
		this.part('tenant-table').hidden = tenants.length === 0;
		setRows(this.part('tenants'), tenants.map((usage) => ({
			name: usage.name,
			usage,
			cells: [bytes(usage.usedBytes), bytes(usage.guaranteedBytes), bytes(usage.limitBytes),
				number(usage.waiting), number(usage.failures)],
		})));
	}

}
