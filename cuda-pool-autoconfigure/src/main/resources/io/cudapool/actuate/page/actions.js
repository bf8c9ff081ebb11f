// The Trim and Empty cache buttons.

import { post } from './api.js';
import { setText, setTone } from './dom.js';
import { bytes } from './format.js';

const ACTIONS = {
	'trim': { name: 'Trim', hint: 'It keeps what is in use, and cached memory up to initial-size.' },
	'empty-cache': { name: 'Empty cache', hint: 'No cached memory could go back to the driver.' },
};

const READ_ONLY = 'Writes are off. To use this button, secure the endpoint and set '
	+ 'management.endpoint.cudapool.access=unrestricted. management.endpoints.access.max-permitted must allow it too.';

// A policy in a meta element cannot forbid framing, and another site's frame could steer a click.
const FRAMED = 'Writes are off inside a frame. Open the page in its own tab.';

export class Actions {

	constructor(device, part, onChange) {
		this.device = device;
		this.part = part;
		this.onChange = onChange;
		this.busy = false;
		this.allow(false);
		for (const action of Object.keys(ACTIONS)) {
			part(action).addEventListener('click', () => this.perform(action));
		}
	}

	/** A button that is off can still be reached and pressed, so that it can say why. */
	allow(writable) {
		this.refusal = !writable ? READ_ONLY : (window.top !== window) ? FRAMED : null;
		for (const action of Object.keys(ACTIONS)) {
			const button = this.part(action);
			button.dataset.purpose ??= button.title;
			button.title = this.refusal ?? button.dataset.purpose;
			button.setAttribute('aria-disabled', this.refusal !== null);
		}
	}

	async perform(action) {
		if (this.refusal) {
			this.say('warn', this.refusal);
			return;
		}
		if (this.busy) {
			return;
		}
		const { name, hint } = ACTIONS[action];
		this.busy = true;
		this.say('plain', `${name} is running…`);
		try {
			const answer = await post(`${this.device}/${action}`);
			this.onChange(answer);
			const released = answer.releasedBytes ? `${bytes(answer.releasedBytes)}.` : `nothing. ${hint}`;
			this.say('good', `${name} released ${released}`);
		}
		catch (error) {
			this.say('bad', `${name} was not confirmed. ${error.message}`);
		}
		finally {
			this.busy = false;
		}
	}

	say(tone, text) {
		setTone(this.part('outcome'), tone);
		setText(this.part('outcome'), text);
	}

}
