// Renders times in the local time zone, and updates countdowns against the server's clock.

const URGENT_SECONDS = 60;
const UNITS = /** @type {const} */ ([["d", 86_400], ["h", 3600], ["min", 60], ["s", 1]]);
const localFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const clockSkewMs = Number(document.body.dataset.now ?? Date.now()) - Date.now();

/**
 * Formats `seconds` in its two largest units.
 * @param {number} seconds
 */
function formatDuration(seconds) {
  const firstUnitIndex = UNITS.findIndex(([, size]) => seconds >= size);
  const parts = UNITS.slice(firstUnitIndex, firstUnitIndex + 2).map(([unit, size], n) => {
    const remainder = n === 0 ? seconds : seconds % UNITS[firstUnitIndex][1];
    return `${Math.floor(remainder / size)} ${unit}`;
  });
  return parts.join(" ");
}

export function renderTimes() {
  for (const element of document.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    let text = localFormat.format(time);
    if (element.classList.contains("countdown")) {
      const seconds = Math.ceil((time.getTime() - Date.now() - clockSkewMs) / 1000);
      // Screen readers must not read out every second.
      Object.assign(element, { title: text, role: "timer", ariaLive: "off" });
      element.classList.toggle("urgent", seconds <= URGENT_SECONDS);
      text = seconds > 0 ? `${formatDuration(seconds)} left` : "Time is up";
    }
    if (element.textContent !== text) element.textContent = text;
  }
}

export function startTimeUpdates() {
  renderTimes();
  setInterval(renderTimes, 500);
}
