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

export function fromTemplate(id) {
	return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

/** Fills a table whose rows have a name, a bar of used against limit, and then cells. */
export function setRows(body, rows) {
	while (body.rows.length > rows.length) {
		body.deleteRow(-1);
	}
	rows.forEach(({ name, usage, cells }, index) => {
		const row = body.rows[index] ?? body.insertRow();
		const cell = (column) => row.cells[column] ?? row.insertCell();
		setText(cell(0), name);
		const bar = cell(1).firstChild ?? cell(1).appendChild(document.createElement('progress'));
		bar.value = usage.limitBytes ? usage.usedBytes / usage.limitBytes : 0;
		bar.setAttribute('aria-label', `Share of the limit that ${name} uses`);
		cells.forEach((text, column) => setText(cell(column + 2), text));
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
