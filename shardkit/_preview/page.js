const chooser = document.getElementById("view");
const WORD_GAP = 6;

function step(by) {
  const count = chooser.options.length;
  chooser.selectedIndex = (chooser.selectedIndex + by + count) % count;
  for (const element of document.querySelectorAll("[data-views]")) {
    element.hidden = !element.dataset.views.split(" ").includes(String(chooser.selectedIndex));
  }
  for (const sound of document.querySelectorAll("[hidden] audio")) sound.pause();
  placeWords();
}

function measure(box) {
  const whole = box.getBoundingClientRect();
  const words = [...box.children].map((word) => {
    const { left, width } = word.getBoundingClientRect();
    return { word, left: left - whole.left, bar: width, text: word.firstChild.scrollWidth + 1 }; // that one is rounded
  });
  return { box, width: whole.width, words };
}

// Each word takes the highest lane that is free from its start. All are measured first, so the page is laid out once.
function placeWords() {
  const boxes = [...document.querySelectorAll(".words")].filter((box) => box.offsetParent);
  for (const box of boxes) box.classList.add("placed");
  for (const { box, width, words } of boxes.map(measure)) {
    const laneEnds = [];
    for (const { word, left, bar, text } of words) {
      const textLeft = Math.max(Math.min(left, width - text), 0);
      const free = laneEnds.findIndex((end) => end <= textLeft);
      const lane = free < 0 ? laneEnds.length : free;
      laneEnds[lane] = Math.max(left + bar - 1, textLeft + text + WORD_GAP);
      word.style.setProperty("--lane", lane);
      word.firstChild.style.left = `${textLeft - left}px`;
      word.firstChild.style.maxWidth = `${width}px`;
    }
    box.style.setProperty("--lanes", laneEnds.length);
  }
}

function connect(player) {
  const [button, sound] = player.children;
  const tracks = player.closest(".heard")?.querySelectorAll(".track") ?? [];
  const secondsOf = (track) => Number(track.dataset.seconds ?? sound.dataset.seconds);
  const play = (from) => {
    for (const other of document.querySelectorAll("audio")) other.pause();
    sound.currentTime = from;
    sound.defaultPlaybackRate = sound.playbackRate = Math.min(Number(sound.dataset.speed), 16);
    sound.play().catch(() => {}); // it is refused only if another click came first
  };
  const follow = () => {
    player.classList.toggle("playing", !sound.paused);
    for (const track of tracks) {
      track.classList.toggle("playing", !sound.paused);
      track.style.setProperty("--at", Math.min(sound.currentTime / secondsOf(track), 1));
    }
    if (!sound.paused) requestAnimationFrame(follow);
  };
  sound.addEventListener("play", follow);
  button.addEventListener("click", () => (sound.paused ? play(0) : sound.pause()));
  for (const track of tracks) {
    track.addEventListener("click", (event) => {
      const { left, width } = track.getBoundingClientRect();
      if (player.offsetParent) play(((event.clientX - left) / width) * secondsOf(track));
    });
  }
}

chooser.addEventListener("change", () => step(0));
document.getElementById("previous").addEventListener("click", () => step(-1));
document.getElementById("next").addEventListener("click", () => step(1));
document.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && event.target !== chooser && !event.altKey && !event.metaKey) step(by);
});
document.querySelectorAll(".player").forEach(connect);
window.addEventListener("resize", placeWords);
window.addEventListener("load", placeWords);
step(0);
