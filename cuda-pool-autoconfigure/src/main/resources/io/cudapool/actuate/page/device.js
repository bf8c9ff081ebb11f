// One device's card.

import { Actions } from './actions.js';
import { Chart } from './chart.js';
import { fromTemplate, setText, setTone } from './dom.js';
import { bytes, count, hitRate, number } from './format.js';
import { LeakList } from './leaks.js';
import { MemoryMap } from './map.js';
import { showGroups, showHolders, showModels, showTenants } from './tables.js';

const STATES = {
	ready: { tone: 'good', condition: () => '' },
	idle: { tone: 'plain', condition: () => 'Not used yet. It gets a CUDA context on its first allocation.' },
	draining: {
		tone: 'warn',
		condition: () => 'Draining: it takes no new work, and gives memory back as work ends. Resume undoes this.',
	},
	failed: { tone: 'bad', condition: ({ error }) => `Failed. Only a restart recovers this device. ${error ?? ''}` },
};

export class DeviceCard {

	/** refresh reads the whole page's figures again. */
	constructor(id, refresh) {
		this.element = fromTemplate('device');
		this.element.id = `device-${id}`;
		this.part = (name) => this.element.querySelector(`.${name}`);
		for (const control of this.element.querySelectorAll('button, input, select, summary, table, .map')) {
			const name = control.getAttribute('aria-label') ?? (control.closest('label') ?? control).firstChild.textContent;
			control.setAttribute('aria-label', `${name.trim()}, device ${id}`);
		}
		this.chart = new Chart(this.part('chart'), this.part('key.limit'));
		this.map = new MemoryMap(id, this.part);
		this.leaks = new LeakList(this.part);
		this.actions = new Actions(id, this.part, () => refresh().then(() => this.map.catchUp()));
	}

	start(writable, history, now) {
		this.actions.allow(writable);
		this.chart.restart(history, now);
	}

	show(device, recentRefusals) {
		this.showState(device, recentRefusals);
		this.showFigures(device, recentRefusals);
		this.showSettings(device);
		showHolders(this.part, device);
		showTenants(this.part, device);
		showModels(this.part, device);
		showGroups(this.part, device);
		this.actions.follow(device);
		this.chart.add(device);
		this.map.follow(device);
		this.leaks.show(device);
	}

	showState(device, recentRefusals) {
		const { tone, condition } = STATES[device.state] ?? { tone: 'plain', condition: () => '' };
		const strained = recentRefusals > 0 || device.waiting > 0 || device.usedBytes > device.limitBytes;
		setText(this.part('title'), `Device ${device.id} · ${device.name}`);
		this.part('title').title = device.uuid;
		setText(this.part('allocator'), `${device.allocator} allocator`);
		setText(this.part('state'), device.state);
		setTone(this.part('state'), (strained && tone === 'good') ? 'plain' : tone);
		setText(this.part('condition'), condition(device));
		setTone(this.part('condition'), tone);
		this.element.classList.toggle('idle', device.state === 'idle');
		this.element.classList.toggle('failed', device.state === 'failed');
		this.part('drain').hidden = device.state === 'draining';
		this.part('resume').hidden = device.state !== 'draining';
		this.part('recording').hidden = device.recordingEvents === 0;
		setText(this.part('recording-note'),
			`Recording the latest ${count(device.recordingEvents, 'event')}. Allocation is slower while it runs.`);
	}

	showFigures(device, recentRefusals) {
		const figure = (name, value, note, alarming = false) => {
			setText(this.part(`${name}-now`), value);
			setText(this.part(`${name}-note`), note);
			this.part(`${name}-now`).classList.toggle('attention', alarming);
		};
		figure('used', bytes(device.usedBytes), `peak ${bytes(device.peakUsedBytes)}`, device.usedBytes > device.limitBytes);
		figure('cached', bytes(device.cachedBytes), `${Math.round(100 * device.fragmentation)}% fragmentation`);
		figure('limit', bytes(device.limitBytes), `of ${bytes(device.totalBytes)}`);
		if ('outsideBytes' in device) {
			figure('outside', bytes(device.outsideBytes), `card has ${bytes(device.cardFreeBytes)} free`);
		}
		else {
			figure('outside', '–', device.state === 'idle' ? 'known after first use' : 'not known');
		}
		figure('hits', hitRate(device), `${count(device.hits, 'hit')}, ${count(device.misses, 'miss', 'misses')}`);
		figure('waiting', number(device.waiting), device.waiting === 1 ? 'request' : 'requests', device.waiting > 0);
		figure('refused', number(recentRefusals), `${number(device.failures)} in all`, recentRefusals > 0);
	}

	showSettings({ limitBytes, releaseThresholdBytes, tenants }) {
		this.part('new-limit').placeholder = `now ${bytes(limitBytes)}`;
		this.part('new-threshold').placeholder = `now ${bytes(releaseThresholdBytes)}`;
		const choice = this.part('old-tenant');
		const names = ['', ...tenants.map((tenant) => tenant.name)];
		if (JSON.stringify(names) !== JSON.stringify([...choice.options].map((option) => option.value))) {
			const chosen = choice.value;
			choice.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
		}
	}

}
