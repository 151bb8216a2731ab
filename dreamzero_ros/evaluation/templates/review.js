// Ties each trial's video to its time line and its plots. Times are seconds since the trial began.
const sections = [...document.querySelectorAll("section")];
const shown = () => sections.filter((section) => section.classList.contains("shown"));

// It goes to the middle of a frame, since browsers round times at its edges either way.
const step = (section, frames) => {
  const video = section.querySelector("video");
  const rate = Number(section.dataset.rate);
  video.pause();
  video.currentTime = (Math.max(Math.floor(video.currentTime * rate) + frames, 0) + 0.5) / rate;
};

for (const section of sections) {
  const video = section.querySelector("video");
  const start = Number(section.dataset.start);
  const length = Number(section.dataset.end) - start;

  const draw = () => {
    const share = Math.min(video.currentTime / length, 1);
    for (const cursor of section.querySelectorAll(".cursor")) cursor.style.left = `${100 * share}%`;
    section.querySelector("output").value = (start + video.currentTime).toFixed(2);
  };
  const follow = () => {
    draw();
    if (!video.paused) requestAnimationFrame(follow);
  };
  // The browser's own controls would cover the lower cameras.
  const play = section.querySelector(".play");
  const toggle = () => (video.paused ? video.play() : video.pause());
  play.addEventListener("click", toggle);
  video.addEventListener("click", toggle);
  video.addEventListener("pause", () => (play.textContent = "Play"));
  video.addEventListener("play", () => (play.textContent = "Pause"));
  video.addEventListener("play", follow);
  video.addEventListener("timeupdate", draw);

  section.addEventListener("click", (event) => {
    const button = event.target.closest("[data-time], [data-step]");
    const line = event.target.closest(".line");
    if (!button && !line) return;
    video.pause();
    if (button?.dataset.step) {
      step(section, Number(button.dataset.step));
    } else if (button) {
      video.currentTime = Number(button.dataset.time) - start;
    } else {
      const box = line.getBoundingClientRect();
      video.currentTime = (length * (event.clientX - box.left)) / box.width;
    }
    draw();
  });
}

addEventListener("keydown", (event) => {
  const frames = { ",": -1, ".": 1 }[event.key];
  if (frames && !event.target.closest("input")) for (const each of shown()) step(each, frames);
});

document.querySelector("#play-all").addEventListener("click", () => {
  for (const video of shown().map((section) => section.querySelector("video"))) {
    video.currentTime = 0;
    video.play();
  }
});

// The address names one trial, or one scene. A browser holds only so many videos, so just those load.
const showChosen = () => {
  const name = location.hash.slice(1);
  for (const section of sections) {
    const chosen = name !== "" && [section.id, section.dataset.scene].includes(name);
    const video = section.querySelector("video");
    if (chosen !== section.classList.contains("shown")) {
      section.classList.toggle("shown", chosen);
      video.pause();
      video.preload = chosen ? "auto" : "none";
      video.load();
    }
  }
  document.body.classList.toggle("side-by-side", shown().length > 1);
  if (shown().length) document.querySelector("#chosen").scrollIntoView();
};
addEventListener("hashchange", showChosen);
showChosen();

// A row stays if it has the verdict, and every word.
const [words, verdict] = document.querySelectorAll("#filter input, #filter select");
document.querySelector("#filter").addEventListener("input", () => {
  const wanted = words.value.toLowerCase().split(/\s+/);
  for (const row of document.querySelectorAll("#trials tr[data-verdict]")) {
    const text = row.textContent.toLowerCase();
    const hasVerdict = !verdict.value || row.dataset.verdict === verdict.value;
    row.hidden = !(hasVerdict && wanted.every((word) => text.includes(word)));
  }
});
