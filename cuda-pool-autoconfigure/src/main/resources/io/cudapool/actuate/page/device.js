// One device's card.

import { Actions } from './actions.js';
import { Chart } from './chart.js';
import { fromTemplate, setHidden, setText, setTone } from './dom.js';
import { bytes, count, hitRate, number, sum } from './format.js';
import { LeakList } from './leaks.js';
import { MemoryMap } from './map.js';
import { showModels } from './models.js';
import { showGroups, showHolders, showTenants } from './tables.js';
import { TenantForms } from './tenants.js';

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
		this.tenantForms = new TenantForms(id, this.part);
		this.actions = new Actions(id, this.part, this.tenantForms, () => refresh().then(() => this.map.catchUp()));
		for (const button of this.element.querySelectorAll('.more')) {
			button.addEventListener('click', () => {
				button.setAttribute('aria-pressed', button.getAttribute('aria-pressed') !== 'true');
				this.showLists();
			});
		}
	}

	start(writable, history, now) {
		this.actions.allow(writable);
		this.chart.restart(history, now);
	}

	show(device, pools) {
		const { failures = {}, models = {} } = pools.lastMinute[device.id] ?? {};
		const recentFailures = sum(Object.values(failures));
		this.device = device;
		this.showState(device, recentFailures);
		this.showFigures(device, recentFailures);
		this.showSettings(device);
		this.showLists();
		showTenants(this.part, device);
		showModels(this.part, device, models);
		this.tenantForms.follow(device, pools.devices);
		this.actions.follow(device);
		this.chart.add(device);
		this.map.follow(device);
		this.leaks.show(device);
	}

	showLists() {
		showHolders(this.part, this.device);
		showGroups(this.part, this.device);
	}

	showState(device, recentFailures) {
		const { tone, condition } = STATES[device.state] ?? { tone: 'plain', condition: () => '' };
		const strained = recentFailures > 0 || device.waiting > 0 || device.usedBytes > device.limitBytes;
		setText(this.part('title'), `Device ${device.id} · ${device.name}`);
		this.part('title').title = device.uuid;
		setText(this.part('allocator'), `${device.allocator} allocator`);
		setText(this.part('state'), device.state);
		setTone(this.part('state'), (strained && tone === 'good') ? 'plain' : tone);
		setText(this.part('condition'), condition(device));
		setTone(this.part('condition'), tone);
		this.element.classList.toggle('idle', device.state === 'idle');
		this.element.classList.toggle('failed', device.state === 'failed');
		setHidden(this.part('drain'), device.state === 'draining', this.part('resume'));
		setHidden(this.part('resume'), device.state !== 'draining', this.part('drain'));
		setHidden(this.part('recording'), device.recordingEvents === 0, this.part('outcomes'));
		setText(this.part('recording-note'),
			`Recording the latest ${count(device.recordingEvents, 'event')}. Allocation is slower while it runs.`);
	}

	showFigures(device, recentFailures) {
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
		figure('failures', number(recentFailures), `${number(device.failures)} in all`, recentFailures > 0);
	}

	showSettings({ limitBytes, releaseThresholdBytes }) {
		this.part('new-limit').placeholder = `now ${bytes(limitBytes)}`;
		this.part('new-threshold').placeholder = `now ${bytes(releaseThresholdBytes)}`;
	}

}
