//! The run as one SVG: the daemon's CPU beside the reference's for each kind of call.

use std::fmt::{self, Write};

use crate::{calls::Calls, figures::Spread, rows::Server};

const LABELS: f64 = 140.0;
const AXIS: f64 = 320.0;
const PANEL: f64 = AXIS + 70.0;
const TOP: f64 = 84.0;
const LINE: f64 = 26.0;
/// Each has a name, a colour that the colour-blind can tell from the others, and a shape.
const SERIES: [(&str, &str, &str); 3] = [
    ("Primitives alone", "#555", "M0-6 5.5 4H-5.5Z"),
    ("ca2ad", "#0072b2", "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0"),
    ("Reference", "#d55e00", "M-4.5-4.5h9v9h-9Z"),
];

struct Line {
    name: String,
    clients: usize,
    /// As in [`SERIES`].
    cpu_us: [Option<Spread>; 3],
    ratio: Option<Spread>,
}

/// A logarithmic axis between two powers of ten.
struct Axis {
    from: i32,
    to: i32,
}

pub fn svg(calls: &Calls) -> Result<String, fmt::Error> {
    let of_daemon = calls.all().into_iter().filter(|it| it.row.server == Server::Daemon);
    let lines: Vec<_> = of_daemon
        .map(|it| Line {
            name: it.row.case.to_string(),
            clients: it.row.clients,
            cpu_us: [it.primitives_us, Some(it.cpu_us), calls.figures(it.row.baseline()).map(|it| it.cpu_us)],
            ratio: it.cpu_ratio,
        })
        .collect();
    let spreads = || lines.iter().flat_map(|line| line.cpu_us).flatten();
    let axis = Axis {
        from: spreads().map(|it| it.min.log10().floor() as i32).min().unwrap_or(1),
        to: spreads().map(|it| it.max.log10().ceil() as i32).max().unwrap_or(4),
    };
    let panels: Vec<_> = lines.chunk_by(|a, b| a.clients == b.clients).collect();
    let bottom = TOP + LINE * panels.first().map_or(0, |panel| panel.len()) as f64;
    let (width, height) = (LABELS + PANEL * panels.len().max(1) as f64, bottom + 34.0);

    let mut svg = String::new();
    writeln!(
        svg,
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" font-family="sans-serif" font-size="13" fill="#222">
<title>CPU for one call</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="24"><tspan font-weight="bold">CPU for one call, in µs.</tspan> Median, least and most; further left is better.</text>"##
    )?;
    for (&(name, colour, shape), x) in SERIES.iter().zip([16, 146, 216]) {
        writeln!(svg, r#"<path transform="translate({x} 43)" d="{shape}" fill="{colour}"/>"#)?;
        writeln!(svg, r#"<text x="{}" y="47">{name}</text>"#, x + 11)?;
    }
    for (number, line) in panels.first().copied().unwrap_or_default().iter().enumerate() {
        writeln!(svg, r#"<text x="10" y="{}">{}</text>"#, middle(number) + 4.0, line.name)?;
    }
    for (number, lines) in panels.iter().enumerate() {
        writeln!(svg, r#"<g transform="translate({})">"#, LABELS + 10.0 + PANEL * number as f64)?;
        panel(&mut svg, &axis, lines, bottom)?;
        writeln!(svg, "</g>")?;
    }
    Ok(svg + "</svg>\n")
}

fn panel(svg: &mut String, axis: &Axis, lines: &[Line], bottom: f64) -> fmt::Result {
    let (clients, head) = (lines[0].clients, TOP - 8.0);
    writeln!(
        svg,
        r#"<text y="{head}" font-weight="bold">{clients} client{}</text>"#,
        if clients == 1 { "" } else { "s" }
    )?;
    writeln!(svg, r#"<text x="{}" y="{head}" text-anchor="end">Times less</text>"#, AXIS + 42.0)?;
    for tick in (axis.from..=axis.to).map(|power| 10f64.powi(power)) {
        let x = axis.x(tick);
        writeln!(svg, r##"<path d="M{x:.1} {TOP}V{bottom}" stroke="#ddd"/>"##)?;
        writeln!(svg, r#"<text x="{x:.1}" y="{}" text-anchor="middle">{tick}</text>"#, bottom + 18.0)?;
    }
    for (number, line) in lines.iter().enumerate() {
        let y = middle(number);
        writeln!(svg, r##"<path d="M0 {y}H{AXIS}" stroke="#eee"/>"##)?;
        for (&(_, colour, shape), figure) in SERIES.iter().zip(line.cpu_us) {
            let Some([min, x, max]) = figure.map(|it| [it.min, it.median, it.max].map(|us| axis.x(us))) else {
                continue;
            };
            writeln!(svg, r#"<path d="M{min:.1} {y}H{max:.1}" stroke="{colour}" stroke-width="2"/>"#)?;
            writeln!(svg, r#"<path transform="translate({x:.1} {y})" d="{shape}" fill="{colour}"/>"#)?;
        }
        if let Some(Spread { median, .. }) = line.ratio {
            writeln!(svg, r#"<text x="{}" y="{}" text-anchor="end">{median:.1}</text>"#, AXIS + 42.0, y + 4.0)?;
        }
    }
    Ok(())
}

fn middle(line: usize) -> f64 {
    TOP + LINE * (line as f64 + 0.5)
}

impl Axis {
    fn x(&self, value: f64) -> f64 {
        AXIS * (value.log10() - f64::from(self.from)) / f64::from(self.to - self.from)
    }
}
