// The status page. Names, subjects and bodies come from clients, so they are only ever set as text.

/**
 * @typedef {Record<string, number>} Reasons
 * @typedef {{total: number, rate: number?}} Flow
 * @typedef {{name: string, protocol: string, user: string?, address: string?, failure: string?,
 *   active: boolean, patterns: string[], suspended: string[], rate: number?, queued: number, fill: number,
 *   lag_s: number, dropped: Reasons, blocking: string[]}} Subscriber
 * @typedef {{version: string, uptime_s: number, connections: number, accepted: Flow, delivered: Flow, dropped: Flow,
 *   queued: number, queue_memory: {used: number, limit: number}, subjects: {subject: string, rate: number?}[],
 *   subscriber_count: number, subscribers: Subscriber[], channel_count: number,
 *   channels: {name: string, rate: number?, queued: number, unmatched: number, dropped: Reasons}[],
 *   recent_drops: {age_s: number, by: string, reason: string, events: number, subject: string, detail: string}[]}} Status
 * @typedef {string | Node} Content
 */

const POINTS = 120;
const TAIL_ROWS = 40;
const BODY_LETTERS = 400;
const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
/** @type {Record<string, number[]>} */
const history = { accepted: [], delivered: [], queued: [], dropped: [] };

/** @type {(selector: string) => HTMLElement} */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {(number: number?) => string} */
const amount = (number) => (number === null ? '–' : compact.format(number));

/** @type {(seconds: number) => string} */
function span(seconds) {
  const [size, unit] = /** @type {const} */ ([[86400, 'd'], [3600, 'h'], [60, 'min']]).find(([size]) => seconds >= 2 * size) ?? [1, 's'];
  return `${Math.floor(seconds / size)} ${unit}`;
}

/** @type {(tag: string, className: string, ...children: Content[]) => HTMLElement} */
function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/** @type {(className: string, ...children: Content[]) => HTMLElement} */
function cell(className, ...children) {
  const element = make('td', className, ...children);
  return Object.assign(element, { title: element.textContent });
}

/** @type {(share: number, tone?: string) => HTMLElement} */
function bar(share, tone = '') {
  const filled = make('i', '');
  filled.style.width = `${100 * share}%`;
  return make('span', `bar ${tone}`, filled);
}

/** @type {(reasons: Reasons) => HTMLElement} */
const losses = (reasons) => cell('lost', Object.entries(reasons).map(([reason, count]) => `${amount(count)} ${reason}`).join(', '));

/** @type {(selector: string, rows: HTMLElement[][], otherwise: string) => void} */
function fill(selector, rows, otherwise) {
  const none = [[Object.assign(cell('faint', otherwise), { colSpan: 8 })]];
  find(selector).replaceChildren(...(rows.length ? rows : none).map((cells) => make('tr', '', ...cells)));
}

/** @type {(tag: string, attributes: Record<string, string>, text?: string) => SVGElement} */
function shape(tag, attributes, text = '') {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  return Object.assign(element, { textContent: text });
}

/** @type {(name: string, value: number?, unit: string, note: string) => void} */
function showTile(name, value, unit, note) {
  find(`#${name} b`).textContent = amount(value) + (value === null ? '' : unit);
  find(`#${name} small`).textContent = note;
  if (value === null) return;
  const values = (history[name] = [...history[name], value].slice(-POINTS));
  const [plot, peak] = [find(`#${name} svg`), Math.max(...values)];
  const { width, height } = plot.getBoundingClientRect();
  // The plot fills its width from the start, and spans more time as that passes.
  const step = width / Math.max(values.length - 1, 10);
  const x = (/** @type {number} */ index) => width - (values.length - 1 - index) * step;
  const points = values.map((each, index) => `${x(index)},${height - 1 - ((height - 18) * each) / (peak || 1)}`).join(' ');
  plot.replaceChildren(
    shape('path', { d: `M${x(0)},${height} ${points} ${width},${height}` }),
    shape('polyline', { points }),
    shape('text', { y: '11' }, `peak ${amount(peak)} in ${span(values.length)}`),
  );
}

/** @type {(subscriber: Subscriber) => [string, string]} */
function stateOf({ active, blocking, failure, lag_s: lag, rate, suspended }) {
  if (suspended.length) return ['suspended', 'bad'];
  // With an address to spare, it keeps up although one fails.
  if (failure) return ['failing', active && !lag ? 'warn' : 'bad'];
  if (!active) return ['away', 'warn'];
  if (lag > 0 && rate === 0) return ['stalled', 'bad'];
  if (lag > 0) return blocking.length ? ['blocking', 'bad'] : ['behind', 'warn'];
  return ['ok', 'good'];
}

/** @type {(subscriber: Subscriber) => HTMLElement[]} */
function subscriberRow(subscriber) {
  const [state, tone] = stateOf(subscriber);
  const { name, user, patterns, fill: share } = subscriber;
  return [
    cell('', user ? `${name} (${user})` : name, make('small', 'code', patterns.join('  '))),
    cell('', subscriber.protocol),
    cell('', make('span', `badge ${tone}`, state)),
    cell('', make('span', 'code', subscriber.address ?? ''), make('small', 'cause', subscriber.failure ?? '')),
    cell('number', amount(subscriber.rate)),
    cell('', bar(share, share >= 0.9 ? 'bad' : ''), amount(subscriber.queued)),
    cell('number', subscriber.lag_s ? span(subscriber.lag_s) : ''),
    losses(subscriber.dropped),
  ];
}

/** @type {(text: string, tone: string) => void} */
function showHealth(text, tone) {
  Object.assign(find('#health'), { textContent: text, className: `badge ${tone}` });
}

/** @type {(status: Status) => void} */
function show(status) {
  const { subscribers, subjects, channels, queue_memory: memory } = status;
  find('#about').textContent = `${status.version} · up ${span(status.uptime_s)} · ${status.connections} connections`;
  for (const name of /** @type {const} */ (['accepted', 'delivered', 'dropped'])) {
    showTile(name, status[name].rate, '/s', `${status[name].total.toLocaleString('en')} in all`);
  }
  showTile('queued', status.queued, '', `${amount(memory.used / 2 ** 20)} of ${amount(memory.limit / 2 ** 20)} MiB`);

  const blockers = subscribers.filter(({ blocking, lag_s: lag }) => blocking.length && lag);
  const alert = (/** @type {Subscriber} */ { name, blocking }) => make('li', '', make('b', '', name), ` is holding up ${blocking.join(', ')}`);
  find('#alerts').replaceChildren(...blockers.slice(0, 5).map(alert));
  if (blockers.length) showHealth('Publishers are waiting', 'bad');
  else if (status.dropped.rate) showHealth('Dropping events', 'bad');
  else if (subscribers.some(({ suspended }) => suspended.length)) showHealth('Some subscriptions are suspended', 'warn');
  else if (subscribers.some((subscriber) => subscriber.failure)) showHealth('Some callbacks are failing', 'warn');
  else if (subscribers.some((subscriber) => subscriber.lag_s)) showHealth('Some subscribers are behind', 'warn');
  else showHealth('Healthy', 'good');

  const shown = (/** @type {number} */ some, /** @type {number} */ all) => (some < all ? `${some} of ${all}, the worst first` : `${all}`);
  find('#subscriber-count').textContent = shown(subscribers.length, status.subscriber_count);
  find('#channel-count').textContent = shown(channels.length, status.channel_count);
  fill('#subscribers', subscribers.map(subscriberRow), 'Nobody is subscribed.');
  const busiest = subjects[0]?.rate || 1;
  fill('#subjects', subjects.map(({ subject, rate }) => [cell('code', subject), cell('', bar((rate ?? 0) / busiest)), cell('number', amount(rate))]), 'Nothing is being published.');
  fill('#channels', channels.map((channel) => [
    cell('', channel.name), ...[channel.rate, channel.queued, channel.unmatched].map((number) => cell('number', amount(number))), losses(channel.dropped),
  ]), 'No publisher is connected.');
  fill('#drops', status.recent_drops.map((drop) => [
    cell('faint', `${span(drop.age_s)} ago`), cell('', drop.by), cell('lost', drop.reason), cell('number', amount(drop.events)), cell('code', drop.subject), cell('faint', drop.detail),
  ]), 'Nothing has been dropped.');
}

// `fetch` refuses a URL with a password in it, as the page's own may have.
const base = location.origin + location.pathname;

async function refresh() {
  try {
    if (!document.hidden) {
      const answer = await fetch(`${base}status`, { signal: AbortSignal.timeout(5000) });
      if (!answer.ok) throw new Error(await answer.text());
      show(await answer.json());
      document.body.className = '';
    }
  } catch (error) {
    showHealth(`No status: ${error instanceof Error ? error.message : error}`, 'bad');
    document.body.className = 'stale';
  }
  setTimeout(refresh, 1000);
}

/** @type {EventSource?} */
let tail = null;

/** @type {(state: string) => void} */
function stopTail(state) {
  tail?.close();
  tail = null;
  find('#tail button').textContent = 'Watch';
  find('#tail-state').textContent = state;
}

/** @type {(event: MessageEvent<string>) => void} */
function showEvent({ data }) {
  // Parsed and written again, a large number would be rounded.
  const { subject, text, base64, headers = {}, reply } = JSON.parse(data);
  const body = text ?? (base64 === undefined ? data.slice(JSON.stringify({ subject, reply }).length).replace(/^("headers":\{("(\\.|[^"\\])*"[:,]?)*\},)?"body":|\}$/g, '') : `base64: ${base64}`);
  const row = make('tr', '', cell('faint', new Date().toLocaleTimeString()), cell('code', subject), cell('code', body.slice(0, BODY_LETTERS)));
  find('#events').prepend(Object.assign(row, { title: JSON.stringify(headers) }));
  find('#events').children[TAIL_ROWS]?.remove();
}

find('#tail').addEventListener('submit', (event) => {
  event.preventDefault();
  if (tail) return stopTail('stopped');
  const { pattern, filter } = Object.fromEntries(new FormData(/** @type {HTMLFormElement} */ (event.target)));
  const url = `${base}events/${encodeURIComponent(`${pattern}`.trim())}?${new URLSearchParams({ sample: '20', ...(filter && { filter: `${filter}` }) })}`;
  tail = new EventSource(url);
  tail.onmessage = showEvent;
  tail.onopen = () => (find('#tail-state').textContent = 'watching, up to 20 events a second');
  // Only `fetch` can read why it was refused.
  tail.onerror = async () => tail?.readyState === EventSource.CLOSED && stopTail(await (await fetch(url, { signal: AbortSignal.timeout(2000) })).text());
  find('#tail button').textContent = 'Stop';
});

refresh();
