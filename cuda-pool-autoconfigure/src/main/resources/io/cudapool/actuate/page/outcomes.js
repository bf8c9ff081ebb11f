// The answers to a device's buttons. Each press has a line of its own, right under the button's row.

import { setText, setTone } from './dom.js';
import { clock } from './format.js';

function isInView(element) {
	const { top, bottom } = element.getBoundingClientRect();
	return bottom > 0 && top < innerHeight;
}

export class Outcomes {

	/** top takes the answers of the buttons that are in no form. */
	constructor(top) {
		this.top = top;
		this.ended = [];
	}

	/** Replaces the lines of the presses that have ended. */
	begin(button, text = '') {
		const place = button.closest('.forms > *')?.querySelector('.outcomes') ?? this.top;
		const before = button.getBoundingClientRect().top;
		this.ended.splice(0).forEach((line) => line.remove());
		const line = place.appendChild(Object.assign(document.createElement('p'), { className: 'outcome notice' }));
		// The lines that went may have stood above the button, which is to stay under the pointer.
		scrollBy(0, button.closest('.forms') ? button.getBoundingClientRect().top - before : 0);
		const say = (tone, words) => {
			setTone(line, tone);
			setText(line, words);
			// Not once the operator has scrolled elsewhere.
			if (isInView(button) || isInView(line)) {
				line.scrollIntoView({ block: 'nearest' });
			}
		};
		say('plain', text);
		return {
			/** An outcome stays on the page, so it says when it was. */
			end: (tone, words) => {
				say(tone, `${clock(Date.now())} · ${words}`);
				this.ended.push(line);
			},
		};
	}

}
