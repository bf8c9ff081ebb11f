// A device's buttons and forms.

import { download, post } from './api.js';
import { bytes, count } from './format.js';
import { Outcomes } from './outcomes.js';
import { tenantOf } from './tenants.js';

const released = (name, hint) => ({ releasedBytes }) =>
	`${name} released ${releasedBytes ? `${bytes(releasedBytes)}.` : `nothing. ${hint}`}`;
const andReleased = ({ releasedBytes }) => releasedBytes ? ` That released ${bytes(releasedBytes)}.` : '';

const where = (device) => device === 'all' ? 'all devices' : `device ${device}`;

const STAYED = {
	'in-use': 'in use',
	'host-full': 'no room on the host; raise cuda.pool.spill.limit',
};

function spilled({ groupsSpilled, groupsStayed, releasedBytes }) {
	const stayed = Object.entries(groupsStayed).map(([cause, groups]) => ` ${count(groups, 'group')} stayed: ${STAYED[cause]}.`);
	const moved = groupsSpilled ? `${count(groupsSpilled, 'group')} left the card.`
		: stayed.length ? 'No group left the card.' : 'No group was on the card.';
	const freed = groupsSpilled ? 'That and emptying the cache' : 'Emptying the cache';
	return `${moved}${releasedBytes ? ` ${freed} freed ${bytes(releasedBytes)}.` : ''}${stayed.join('')}`;
}

/** Devices of different sizes may have been given different budgets. */
function budgets(answer) {
	const lines = (answer.devices ?? [answer]).map((device) => {
		const { guaranteedBytes, limitBytes, ownLimitBytes } = tenantOf(device, answer.tenant);
		const guarantee = guaranteedBytes ? `a guarantee of ${bytes(guaranteedBytes)}` : 'no guarantee';
		const limit = ownLimitBytes >= device.totalBytes ? 'no limit of its own' : `a limit of ${bytes(ownLimitBytes)}`;
		const held = limitBytes < ownLimitBytes ? ` (the pool’s is ${bytes(limitBytes)})` : '';
		return { id: device.id, text: `${guarantee} and ${limit}${held}` };
	});
	const alike = lines.length > 1 && lines.every(({ text }) => text === lines[0].text);
	return `Tenant “${answer.tenant}” now has ${alike ? `${lines[0].text} on all devices`
		: lines.map(({ id, text }) => `${text} on device ${id}`).join(', and ')}.`;
}

function whatRecordingLoses({ stoppedLog, recordingEvents }, events) {
	if (stoppedLog && events > 0) {
		return 'A new recording discards the log of the last one. Download that first if you need it. Discard it?';
	}
	return events > 0 && events < recordingEvents
		&& `The recording will drop all but its latest ${count(events, 'event')}. Drop them?`;
}

/**
 * By the class of the button. The route is that class unless it is given, and the values follow it. A ticked box named
 * by everywhere sends it to all devices. Any question is asked first, and done words the outcome.
 */
const WRITES = {
	'trim': { name: 'Trim', done: released('Trim', 'It keeps what is in use, and cached memory up to initial-size.') },
	'empty-cache': { name: 'Empty cache', done: released('Empty cache', 'No cached memory could go back to the driver.') },
	'spill': { name: 'Spill', done: spilled, fellShort: ({ groupsStayed }) => Object.keys(groupsStayed).length > 0 },
	'drain': {
		name: 'Drain',
		question: (device) => `Drain device ${device}? It will refuse all new work until you resume it.`,
		done: (answer) => `The drain began.${andReleased(answer)}`,
	},
	'resume': { name: 'Resume', done: () => 'The device was resumed.' },
	'reset-stats': { name: 'Reset counts', done: () => 'The counts and peaks were reset.' },
	'set-limit': {
		name: 'Set limit',
		route: 'limit',
		values: ({ text }) => [text('new-limit')],
		done: (answer) => `The limit was set to ${bytes(answer.limitBytes)}.${andReleased(answer)}`,
	},
	'release-threshold': {
		name: 'Set threshold',
		values: ({ text }) => [text('new-threshold')],
		done: (answer) => `The release threshold was set to ${bytes(answer.releaseThresholdBytes)}.${andReleased(answer)}`,
	},
	'set-tenant': {
		name: 'Set tenant',
		everywhere: 'set-everywhere',
		values: ({ text, tenantForms }) => [text('tenant-name').trim(), ...tenantForms.budget()],
		after: ({ tenantForms }, [, ...budget]) => tenantForms.wasSet(budget),
		done: budgets,
	},
	'remove-tenant': {
		name: 'Remove tenant',
		everywhere: 'remove-everywhere',
		values: ({ text }) => [text('old-tenant')],
		question: (device, [name]) => `Remove tenant “${name}” from ${where(device)}? Its waiting and later requests will fail.`,
		done: (answer, [name]) => `Tenant “${name}” was removed from ${where(answer.id ?? 'all')}.`,
	},
	'record': {
		name: 'Record',
		values: ({ text }) => [text('events').replace(/[\s,]/g, '')],
		question: (device, [events], figures) => whatRecordingLoses(figures, Number(events)),
		done: ({ recordingEvents }) => recordingEvents ? `Recording was set to ${count(recordingEvents, 'event')}.`
			: 'Recording was stopped.',
	},
	'stop-recording': {
		name: 'Stop recording',
		route: 'record',
		values: () => ['0'],
		done: () => 'Recording was stopped. The log can still be downloaded.',
	},
};

/** The extension of each view's file. */
const DOWNLOADS = { log: 'csv', snapshot: 'pickle' };

const READ_ONLY = 'Writes are off. To use this button, secure the endpoint and set '
	+ 'management.endpoint.cudapool.access=unrestricted. management.endpoints.access.max-permitted must allow it too.';

// A policy in a meta element cannot forbid framing, and another site's frame could steer a click.
const FRAMED = 'Writes are off inside a frame. Open the page in its own tab.';

/** Browsers and servers take these for a path's own syntax even when encoded, which would make it another route. */
function segment(value) {
	if (/^\.{0,2}$|[/\\;]/.test(value)) {
		throw new Error(`“${value}” cannot be part of a web address. If it is a tenant’s name, use JMX or Java.`);
	}
	return encodeURIComponent(value);
}

/** Spring Security refuses a path with an encoded percent sign, so a share of the card is spelt out. */
const withoutPercent = (size) => size.replace(/^\s*([\d.]+)\s*%\s*$/, '$1percent');

export class Actions {

	/** afterWrite resolves once the page shows what the write has led to. */
	constructor(device, part, tenantForms, afterWrite) {
		this.device = device;
		this.part = part;
		this.afterWrite = afterWrite;
		this.tenantForms = tenantForms;
		this.outcomes = new Outcomes(part('outcomes'));
		this.latest = new Map();
		this.allow(false);
		Object.keys(WRITES).forEach((action) => this.onPress(action, () => this.write(action)));
		Object.keys(DOWNLOADS).forEach((view) => this.onPress(view, () => this.save(view)));
	}

	/** Enter in a form's field presses its button too. */
	onPress(name, task) {
		const button = this.part(name);
		button.addEventListener('keydown', (event) => event.repeat && event.key === 'Enter' && event.preventDefault());
		button.addEventListener('click', (event) => {
			event.preventDefault();
			// A double click is one press, even if its first half is over by the second.
			if (event.detail <= 1) {
				task();
			}
		});
	}

	/** A button that is off can still be reached and pressed, so that it can say why. */
	allow(writable) {
		this.refusal = !writable ? READ_ONLY : (window.top !== window) ? FRAMED : null;
		for (const action of Object.keys(WRITES)) {
			const button = this.part(action);
			button.dataset.purpose ??= button.title;
			button.title = this.refusal ?? button.dataset.purpose;
			button.setAttribute('aria-disabled', this.refusal !== null);
		}
	}

	follow(figures) {
		this.figures = figures;
	}

	async write(action) {
		const button = this.part(action);
		if (this.refusal) {
			this.outcomes.begin(button).end('warn', this.refusal);
			return;
		}
		if (button.form?.reportValidity() === false) {
			return;
		}
		const { name, route = action, everywhere, values = () => [], question, after, done, fellShort } = WRITES[action];
		const device = (everywhere && this.part(everywhere).checked) ? 'all' : this.device;
		const form = { text: (field) => this.part(field).value, tenantForms: this.tenantForms };
		const given = values(form);
		const doubt = question?.(device, given, this.figures);
		if (doubt && !confirm(doubt)) {
			return;
		}
		const outcome = this.outcomes.begin(button, `${name} is running…`);
		try {
			// A tenant's name comes first, and is never a size.
			const spelt = given.map((value, index) => (everywhere && index === 0) ? value : withoutPercent(value));
			const answer = await this.inTurn(route, [device, route, ...spelt.map(segment)].join('/'));
			await this.afterWrite();
			after?.(form, given);
			outcome.end(fellShort?.(answer) ? 'warn' : 'good', done(answer, given));
		}
		catch (error) {
			outcome.end('bad', `${name} was not confirmed. ${error.message}`);
		}
	}

	/** Writes of one route take turns, so that the last press decides. Others do not wait, since a trim can be slow. */
	inTurn(route, path) {
		const send = () => post(path);
		this.latest.set(route, this.latest.get(route)?.then(send, send) ?? send());
		return this.latest.get(route);
	}

	async save(view) {
		const name = `cuda-pool-device-${this.device}.${DOWNLOADS[view]}`;
		const outcome = this.outcomes.begin(this.part(view), `The ${view} is being written…`);
		try {
			outcome.end('good', `Downloaded ${name}, ${bytes(await download(`${this.device}/${view}`, name))}.`);
		}
		catch (error) {
			outcome.end('bad', `The ${view} was not downloaded. ${error.message}`);
		}
	}

}
