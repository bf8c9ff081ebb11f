// A device's buttons and forms.

import { download, post } from './api.js';
import { setText, setTone } from './dom.js';
import { bytes, clock, count } from './format.js';

const released = (name, hint) => ({ releasedBytes }) =>
	`${name} released ${releasedBytes ? `${bytes(releasedBytes)}.` : `nothing. ${hint}`}`;
const andReleased = ({ releasedBytes }) => releasedBytes ? ` That released ${bytes(releasedBytes)}.` : '';

/**
 * By the class of the button. The route is that class unless it is given, the values follow it, a question is asked
 * first, and done words the outcome.
 */
const WRITES = {
	'trim': { name: 'Trim', done: released('Trim', 'It keeps what is in use, and cached memory up to initial-size.') },
	'empty-cache': { name: 'Empty cache', done: released('Empty cache', 'No cached memory could go back to the driver.') },
	'spill': { name: 'Spill', done: released('Spill', 'No idle group could leave, and no cached memory could go back.') },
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
		values: ({ size }) => [size('new-limit')],
		done: (answer) => `The limit was set to ${bytes(answer.limitBytes)}.${andReleased(answer)}`,
	},
	'release-threshold': {
		name: 'Set threshold',
		values: ({ size }) => [size('new-threshold')],
		done: (answer) => `The release threshold was set to ${bytes(answer.releaseThresholdBytes)}.${andReleased(answer)}`,
	},
	'set-tenant': {
		name: 'Set tenant',
		values: ({ text, size }) => [text('tenant-name'), size('tenant-guarantee'), size('tenant-limit')],
		done: (answer, [name]) => `Tenant “${name}” was set.`,
	},
	'remove-tenant': {
		name: 'Remove tenant',
		values: ({ text }) => [text('old-tenant')],
		question: (device, [name]) => `Remove tenant “${name}” from device ${device}? Its waiting and later requests will fail.`,
		done: (answer, [name]) => `Tenant “${name}” was removed.`,
	},
	'record': {
		name: 'Record',
		values: ({ text }) => [text('events').replace(/[\s,]/g, '')],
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

export class Actions {

	/** afterWrite resolves once the page shows what the write has led to. */
	constructor(device, part, afterWrite) {
		this.device = device;
		this.part = part;
		this.afterWrite = afterWrite;
		this.busy = false;
		this.allow(false);
		Object.keys(WRITES).forEach((action) => this.onPress(action, () => this.write(action)));
		Object.keys(DOWNLOADS).forEach((view) => this.onPress(view, () => this.save(view)));
	}

	/** Enter in a form's field presses its button too. */
	onPress(name, task) {
		const button = this.part(name);
		button.addEventListener('keydown', (event) => event.repeat && event.key === 'Enter' && event.preventDefault());
		button.addEventListener('click', async (event) => {
			event.preventDefault();
			// A double click is one press, even if its first half is over by the second.
			if (event.detail > 1 || this.busy) {
				return;
			}
			this.busy = true;
			await task().finally(() => this.busy = false);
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

	follow({ totalBytes }) {
		this.totalBytes = totalBytes;
	}

	async write(action) {
		if (this.refusal) {
			this.say('warn', this.refusal);
			return;
		}
		if (this.part(action).form?.reportValidity() === false) {
			return;
		}
		const { name, route = action, values = () => [], question, done } = WRITES[action];
		const text = (field) => this.part(field).value;
		const given = values({ text, size: (field) => this.withoutPercent(text(field).trim()) });
		try {
			const path = [this.device, route, ...given.map(segment)].join('/');
			if (question && !confirm(question(this.device, given))) {
				return;
			}
			this.say('plain', `${name} is running…`);
			const answer = await post(path);
			await this.afterWrite();
			this.report('good', done(answer, given));
		}
		catch (error) {
			this.report('bad', `${name} was not confirmed. ${error.message}`);
		}
	}

	/** Spring Security refuses a path with an encoded percent sign, so a share of the card is sent as bytes. */
	withoutPercent(size) {
		const percent = Number(size.match(/^(\d*\.?\d+)\s*%$/)?.[1]);
		return percent <= 100 ? String(Math.floor(this.totalBytes * percent / 100)) : size;
	}

	async save(view) {
		const name = `cuda-pool-device-${this.device}.${DOWNLOADS[view]}`;
		this.say('plain', `The ${view} is being written…`);
		try {
			this.report('good', `Downloaded ${name}, ${bytes(await download(`${this.device}/${view}`, name))}.`);
		}
		catch (error) {
			this.report('bad', `The ${view} was not downloaded. ${error.message}`);
		}
	}

	/** An outcome stays on the page, so it says when it was. */
	report(tone, text) {
		this.say(tone, `${clock(Date.now())} · ${text}`);
	}

	say(tone, text) {
		setTone(this.part('outcome'), tone);
		setText(this.part('outcome'), text);
		this.part('outcome').scrollIntoView({ block: 'nearest' });
	}

}
