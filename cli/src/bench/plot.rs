//! Draws each result's share of a copy, by shape, with a line for each operation and type.

use anyhow::Result;
use plotters::prelude::*;

use super::meter::Figures;
use super::report::Row;

const FONT: &str = "sans-serif";
const HEIGHT: u32 = 420;

/// The pixels that a shape's label needs, and those beside the chart for the y axis.
const SHAPE_WIDTH: u32 = 90;
const AXIS_WIDTH: u32 = 60;

/// An SVG of `rows`, which hold each operation and type at the same `shapes` shapes in turn.
pub fn svg(title: &str, rows: &[Row], shapes: usize) -> Result<String> {
    let top = 1.05 * rows.iter().filter_map(percent).fold(100.0, f64::max);
    let label = |place: &SegmentValue<usize>| match *place {
        SegmentValue::CenterOf(at) if at < shapes => {
            format!("{}x{}", rows[at].rows, rows[at].width)
        }
        _ => String::new(),
    };

    let mut svg = String::new();
    let width = (shapes as u32).max(8) * SHAPE_WIDTH + AXIS_WIDTH;
    let canvas = SVGBackend::with_string(&mut svg, (width, HEIGHT)).into_drawing_area();
    canvas.fill(&WHITE)?;
    // The axis includes its end, and needs some length.
    let places = (0..(shapes - 1).max(1)).into_segmented();
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, (FONT, 18))
        .margin(10)
        .x_label_area_size(40)
        .y_label_area_size(AXIS_WIDTH)
        .build_cartesian_2d(places, 0.0..top)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .light_line_style(TRANSPARENT)
        .max_light_lines(1)
        .label_style((FONT, 14))
        .x_labels(shapes + 1)
        .x_label_formatter(&label)
        .x_desc("rows x N")
        .y_label_formatter(&|percent| format!("{percent:.0}%"))
        .y_desc("share of a copy's rate")
        .draw()?;
    for (index, series) in rows.chunks(shapes).enumerate() {
        let style = Palette99::pick(index).filled().stroke_width(2);
        let points = series.iter().enumerate();
        let points =
            points.filter_map(|(place, row)| Some((SegmentValue::CenterOf(place), percent(row)?)));
        chart
            .draw_series(LineSeries::new(points, style).point_size(3))?
            .label(format!("{} {}", series[0].op, series[0].dtype))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerRight)
        .label_font((FONT, 14))
        .background_style(WHITE.mix(0.8))
        .draw()?;
    canvas.present()?;
    drop((chart, canvas));
    Ok(svg)
}

fn percent(row: &Row) -> Option<f64> {
    match row.measurement.figures {
        Figures::Timed { share_of_copy, .. } if share_of_copy.is_finite() => {
            Some(100.0 * share_of_copy)
        }
        _ => None,
    }
}
