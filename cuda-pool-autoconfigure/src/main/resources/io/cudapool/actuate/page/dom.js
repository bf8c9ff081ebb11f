// Everything from the server enters the page through setText, so it stays text.

/** Leaves equal text alone, which keeps a selection and spares a screen reader. */
export function setText(element, text) {
	if (element.textContent !== text) {
		element.textContent = text;
	}
}

export function setTone(element, tone) {
	for (const name of ['good', 'warn', 'bad', 'plain']) {
		element.classList.toggle(name, name === tone);
	}
}

/** Hides or shows an element. If that takes the keyboard's focus away, the heir gets it. */
export function setHidden(element, hidden, heir) {
	if (hidden && element.contains(document.activeElement)) {
		heir.hidden = false;
		heir.focus({ preventScroll: true });
	}
	element.hidden = hidden;
}

export function fromTemplate(id) {
	return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

/** Gives a parent one child for each item, keeping those that it has. */
export function setChildren(parent, items, create, fill) {
	while (parent.children.length > items.length) {
		parent.lastElementChild.remove();
	}
	items.forEach((item, index) => fill(parent.children[index] ?? parent.appendChild(create()), item));
}

/**
 * Fills a table whose rows have a name, a note on it, a bar of a part against a whole, and then cells. A cell knows its
 * heading, to show it when the table is too narrow for columns.
 */
export function setRows(body, rows) {
	const headings = [...body.parentElement.tHead.rows[0].cells].map((heading) => heading.textContent);
	setChildren(body, rows, () => fromTemplate('row'), (row, { name, note = '', part, whole, alarming = false, cells }) => {
		setText(row.querySelector('bdi'), name);
		setText(row.querySelector('small'), note);
		const bar = row.querySelector('progress');
		bar.value = whole ? part / whole : 0;
		bar.setAttribute('aria-label', `${headings[1]}: ${name || note}`);
		row.classList.toggle('attention', alarming);
		cells.forEach((text, index) => {
			const cell = row.cells[index + 2] ?? row.insertCell();
			cell.dataset.heading = headings[index + 2];
			setText(cell, text);
		});
	});
}

/** Calls draw again when the canvas changes size or the colour scheme changes. */
export function keepDrawn(canvas, draw) {
	new ResizeObserver(draw).observe(canvas);
	matchMedia('(prefers-color-scheme: dark)').addEventListener('change', draw);
}

/** Clears a canvas, and gives a pen that draws in CSS pixels and the theme's colours. */
export function surface(canvas) {
	const { clientWidth: width, clientHeight: height } = canvas;
	canvas.width = Math.round(width * devicePixelRatio);
	canvas.height = Math.round(height * devicePixelRatio);
	const pen = canvas.getContext('2d');
	pen.scale(devicePixelRatio, devicePixelRatio);
	const style = getComputedStyle(canvas);
	pen.font = `11px ${style.fontFamily}`;
	const colours = Object.fromEntries(['used', 'pending', 'free', 'bad', 'line', 'muted', 'text', 'page', 'card']
		.map((name) => [name, style.getPropertyValue(`--${name}`)]));
	return { pen, width, height, colours };
}
